//! The settings of the property tests.

/// For a property test: the same cases on every run, unless `PROPTEST_RNG_SEED` or
/// `PROPTEST_CASES` asks for others.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

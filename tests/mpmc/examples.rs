//! The example of a work queue does what it says.

use crate::common::{example, output};

#[test]
fn workers_loses_no_job_to_a_worker_that_is_killed() {
    let Some(mut workers) = example("workers") else { return };
    let expected =
        "a worker ended with signal: 9 (SIGKILL), and is replaced\n100 jobs found 9592 primes\n";
    assert_eq!(output(&mut workers), expected);
}

#[test]
fn workers_sets_a_job_aside_that_makes_every_worker_panic() {
    let Some(mut workers) = example("workers") else { return };
    let printed = output(workers.arg("panic"));
    assert_eq!(printed.matches("is replaced").count(), 3, "{printed}");
    assert!(
        printed.contains("job 42 is set aside") && printed.contains("99 jobs found"),
        "{printed}"
    );
}

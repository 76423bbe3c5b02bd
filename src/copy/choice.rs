//! What is known about each engine in one direction, and which engine is therefore used.

use std::fmt;

use crate::config::Engine;
use crate::error::{Error, ErrorKind};
use crate::wire::engine::{Cause, EngineState, decode, encode};

/// The single-copy engines, the best first, in the order in which `Engine` declares them.
pub(crate) const SINGLE_COPY: [Engine; 2] = [Engine::Xpmem, Engine::Cma];

/// The engine that moves bytes between two processes' private memories, and why it is that one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EngineChoice {
    engine: Engine,
    reason: String,
}

impl EngineChoice {
    pub(crate) fn new(engine: Engine, reason: impl fmt::Display) -> Self {
        Self { engine, reason: reason.to_string() }
    }

    /// The engine.
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// Why, for people to read. For each better engine it names the obstacle and the cure.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

impl fmt::Display for EngineChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.engine, self.reason)
    }
}

/// What one process has found out about reaching the memory of another, by each of `SINGLE_COPY`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct EngineStates([EngineState; 2]);

impl EngineStates {
    pub(crate) fn to_bits(self) -> u32 {
        encode(self.0)
    }

    #[inline]
    pub(crate) fn from_bits(bits: u32) -> Self {
        Self(decode(bits))
    }

    #[inline]
    pub(crate) fn of(self, engine: Engine) -> EngineState {
        self.0.get(engine as usize).copied().unwrap_or(EngineState::Works)
    }

    /// `engine` is one of `SINGLE_COPY`, since the plain copy always works.
    pub(crate) fn set(&mut self, engine: Engine, state: EngineState) {
        self.0[engine as usize] = state;
    }

    /// Whether `engine` found that the peer's address space is gone, which means that it is exiting.
    pub(crate) fn owner_is_exiting(self, engine: Engine) -> bool {
        self.of(engine) == EngineState::Refused(Cause::Gone)
    }

    /// The best single-copy engine that is allowed and not refused.
    #[inline]
    pub(crate) fn candidate(self, forced: Option<Engine>) -> Option<Engine> {
        SINGLE_COPY.into_iter().find(|&engine| {
            forced.is_none_or(|forced| forced == engine)
                && !matches!(self.of(engine), EngineState::Refused(_))
        })
    }

    /// The candidate, or else the plain copy, with the reason.
    pub(crate) fn choice(self, forced: Option<Engine>) -> EngineChoice {
        let engine = self.candidate(forced).unwrap_or(Engine::Plain);
        let mut reasons = Vec::new();
        if let Some(forced) = forced {
            reasons.push(format!("the configuration forces {forced}"));
        }
        for better in SINGLE_COPY.into_iter().take_while(|&better| better != engine) {
            if let EngineState::Refused(cause) = self.of(better)
                && forced.is_none_or(|forced| forced == better)
            {
                reasons.push(format!("{better} is not available: {}", cause.text()));
            }
        }
        match self.of(engine) {
            _ if engine == Engine::Plain => {}
            EngineState::Works => reasons.push(format!("{engine} has read the owner's memory")),
            _ => reasons.push(format!("{engine} will be tried at its first use")),
        }
        EngineChoice::new(engine, reasons.join(". "))
    }

    /// The error for a forced engine that did not carry a transfer.
    #[cold]
    pub(crate) fn unavailable(self, engine: Engine) -> Error {
        let cause = match self.of(engine) {
            EngineState::Refused(cause) => cause.text(),
            _ => "it cannot reach that range of memory; use ordinary memory, and keep it mapped",
        };
        let text = format_args!(
            "the forced engine {engine} is not available: {cause}. \
             Or force none, and the transfer falls back to the next engine"
        );
        Error::new(ErrorKind::Unavailable, text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bits_decode_to_something_that_round_trips() {
        assert_eq!(EngineStates::default().to_bits(), 0);
        for bits in (0..=0xffff).chain([u32::MAX]) {
            let states = EngineStates::from_bits(bits);
            assert_eq!(EngineStates::from_bits(states.to_bits()), states);
        }
    }

    #[test]
    fn the_choice_explains_each_better_engine() {
        let mut states = EngineStates::default();
        assert_eq!(states.candidate(None), Some(Engine::Xpmem));
        assert_eq!(states.candidate(Some(Engine::Cma)), Some(Engine::Cma));
        assert_eq!(states.candidate(Some(Engine::Plain)), None);

        states.set(Engine::Xpmem, EngineState::Refused(Cause::NoDevice));
        assert_eq!(states.choice(None).engine(), Engine::Cma);
        assert_eq!(states.candidate(Some(Engine::Xpmem)), None);
        assert!(states.unavailable(Engine::Xpmem).to_string().contains("/dev/xpmem"));

        states.set(Engine::Cma, EngineState::Refused(Cause::Yama));
        let choice = states.choice(None);
        assert_eq!(choice.engine(), Engine::Plain);
        assert!(choice.reason().contains("/dev/xpmem") && choice.reason().contains("Yama"));
        assert!(!states.choice(Some(Engine::Cma)).reason().contains("/dev/xpmem"));
    }
}

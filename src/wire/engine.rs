//! What a process publishes about the engines that reach its peer's private memory.
//!
//! ```text
//! byte 0: XPMEM   byte 1: CMA   each: 0 untried, 1 works, else the cause of its refusal
//! ```
//!
//! Either side may show the text of a cause, so it speaks of the copying process and of the
//! memory's owner.

/// What is known about one engine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum EngineState {
    #[default]
    Untried,
    Works,
    Refused(Cause),
}

/// Takes the states of XPMEM and CMA, in that order.
pub(crate) fn encode(states: [EngineState; 2]) -> u32 {
    let bytes = states.map(|state| match state {
        EngineState::Untried => 0,
        EngineState::Works => 1,
        EngineState::Refused(cause) => cause as u8,
    });
    u16::from_le_bytes(bytes).into()
}

/// Any bits decode, since a peer writes them.
#[inline]
pub(crate) fn decode(bits: u32) -> [EngineState; 2] {
    (bits as u16).to_le_bytes().map(|code| match code {
        0 => EngineState::Untried,
        1 => EngineState::Works,
        _ => EngineState::Refused(Cause::from_code(code)),
    })
}

macro_rules! causes {
    ($($code:literal $name:ident: $text:literal,)+) => {
        /// Why an engine is refused. Its text also names the cure.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum Cause {
            $($name = $code,)+
        }

        impl Cause {
            fn from_code(code: u8) -> Self {
                match code {
                    $($code => Self::$name,)+
                    _ => Self::Other,
                }
            }

            pub(crate) fn text(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)+
                }
            }
        }
    };
}

causes! {
    2 Other: "a system call failed unexpectedly; run `fastbox doctor` in the same environment",
    3 Forced: "the copying process forces another engine; unset FASTBOX_ENGINE and Config::engine there",
    4 WrongSecret: "the pid or segment leads to another process; connect the two processes directly",
    5 Fault: "the owner's memory cannot be reached, as when it has exited; reconnect once it runs",
    6 Gone: "the owner's process or its main thread has exited; keep the main thread alive, or reconnect",
    7 NoRoom: "descriptors or address space ran out; raise RLIMIT_NOFILE, RLIMIT_AS or vm.max_map_count",
    8 NoDevice: "there is no /dev/xpmem; load the xpmem kernel module, and pass the device into containers",
    9 DeviceDenied: "/dev/xpmem may not be used; give it mode 0666, and allow it in the container's device rules",
    10 NoSegment: "the owner offers no XPMEM segment; it needs /dev/xpmem, must be dumpable, and must not force another engine",
    11 SegmentDenied: "the owner's XPMEM segment is closed to other users; run both processes as one user",
    12 GuardReplaced: "another SIGBUS handler has replaced the one that guards XPMEM copies; install yours before the first transfer",
    13 NoGuard: "XPMEM copies are guarded only on x86_64 and aarch64; use another engine",
    14 PidNamespace: "the owner is in another pid namespace; share one, as with docker run --pid=container:NAME",
    15 Seccomp: "a seccomp filter forbids process_vm_readv or process_vm_writev; allow both, as with docker run --cap-add=SYS_PTRACE",
    16 NoSystemCall: "the kernel or a seccomp filter does not know process_vm_readv or process_vm_writev; allow both, on a kernel with CONFIG_CROSS_MEMORY_ATTACH",
    17 Yama: "Yama (kernel.yama.ptrace_scope = 1) lets only ancestors in; set Config::allow_ptrace in the owner, or the sysctl to 0",
    18 YamaStrict: "Yama (kernel.yama.ptrace_scope = 2 or 3) keeps other processes out; at 2, grant CAP_SYS_PTRACE or lower the sysctl; 3 holds until a reboot",
    19 PtraceDenied: "the owner is another user, is not dumpable, or is shielded by a user namespace or a security module; run both alike, or grant CAP_SYS_PTRACE",
    20 FalseCredentials: "the kernel reports no true SO_PEERCRED, as older releases of gVisor do, so the owner's pid is unknown; upgrade gVisor",
}

#[cfg(test)]
mod tests {
    use super::Cause;

    #[test]
    fn the_codes_are_those_of_the_protocol() {
        let names: Vec<_> = (2..21).map(|code| format!("{:?}", Cause::from_code(code))).collect();
        assert_eq!(
            names.join(" "),
            "Other Forced WrongSecret Fault Gone NoRoom NoDevice DeviceDenied NoSegment \
             SegmentDenied GuardReplaced NoGuard PidNamespace Seccomp NoSystemCall Yama \
             YamaStrict PtraceDenied FalseCredentials",
            "give a new cause a new code, or raise the protocol version; see docs/internals/wire-format.md"
        );
    }
}

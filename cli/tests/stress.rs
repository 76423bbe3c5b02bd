//! `fastbox stress` passes on the library, and catches an injected bug of each kind.

use std::process::Command;
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

/// Each run keeps several cores busy.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

fn stress(arguments: &str) -> (Option<i32>, Value) {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut command = Command::new(env!("CARGO_BIN_EXE_fastbox"));
    command.args(["stress", "--json", "--processes", "8"]).args(arguments.split(' ')).env_clear();
    let output = command.output().unwrap();
    let summary = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code(), summary)
}

/// The run ends at the first failure; its duration only bounds a test that would miss it.
fn catches(bug: &str, kind: &str, words: &str) {
    let (status, summary) = stress(&format!("--duration 2m --plant {bug}"));
    let failure = &summary["failure"];
    assert!(status == Some(1) && failure["kind"] == kind, "{summary:#}");
    assert!(failure["detail"].as_str().unwrap().contains(words), "{summary:#}");
}

#[test]
fn the_library_passes_on_every_path() {
    let (status, summary) = stress("--kills 20 --messages 100k --seed 7");
    assert!(status == Some(0) && summary["failure"].is_null(), "{summary:#}");
    let at_least = |count: &Value, least| assert!(count.as_u64() >= Some(least), "{summary:#}");
    at_least(&summary["kills"], 20);
    at_least(&summary["messages"], 100_000);
    at_least(&summary["stops"], 1);
    for path in [
        "fastbox",
        "fifo",
        "fragments",
        "loans",
        "onward",
        "handovers",
        "parcels",
        "puts",
        "gets",
        "atomics",
        "calls",
        "jobs",
        "topics",
        "collectives",
        "heap",
        "teams",
    ] {
        at_least(&summary["paths"]["plain"][path], 1);
    }
    for engine in ["cma", "xpmem"].into_iter().filter_map(|engine| summary["paths"].get(engine)) {
        at_least(&engine["rendezvous"], 1);
    }
    assert_eq!(summary["seed"], 7);
    assert_eq!(summary["first_footprint"]["descriptors"], summary["last_footprint"]["descriptors"]);
}

#[test]
fn a_lost_message_is_caught() {
    catches("lost", "lost", "had not come");
}

#[test]
fn a_lost_last_message_is_caught() {
    catches("lost-last", "lost", "by the end");
}

#[test]
fn a_torn_message_is_caught() {
    catches("torn", "torn", "is damaged: 1 of");
}

#[test]
fn a_torn_put_is_caught() {
    catches("torn-put", "torn", "a put");
}

#[test]
fn a_torn_handover_is_caught() {
    catches("torn-handover", "torn", "the handover of parcel");
}

#[test]
fn reordered_messages_are_caught() {
    catches("reordered", "reordered", "came after");
}

#[test]
fn a_doubled_message_is_caught() {
    catches("doubled", "doubled", "came again");
}

#[test]
fn a_reply_to_the_wrong_call_is_caught() {
    catches("wrong-reply", "torn", "the reply");
}

#[test]
fn a_lost_job_is_caught() {
    catches("lost-job", "lost", "was never done");
}

#[test]
fn a_torn_collective_is_caught() {
    catches("torn-collective", "torn", "all_reduce is wrong");
}

#[test]
fn an_error_that_names_the_wrong_rank_is_caught() {
    catches("wrong-rank", "error", "names no rank that was killed");
}

/// `.ci/checks/55-release` runs the test with a real peer.
#[test]
fn a_peer_that_ends_by_itself_is_caught() {
    let (status, summary) = stress("--duration 2m --peer /bin/false");
    assert!(status == Some(1) && summary["failure"]["kind"] == "crash", "{summary:#}");
    assert!(summary["failure"]["detail"].as_str().unwrap().contains("the peer"), "{summary:#}");
}

#[test]
fn a_hang_is_caught() {
    catches("hang --patience 2s", "hang", "caller receiving");
}

#[test]
fn a_leaked_descriptor_is_caught() {
    catches("descriptor-leak", "leak", "descriptors");
}

#[test]
fn leaked_heap_is_caught() {
    catches("heap-leak", "leak", "heap");
}

#[test]
fn a_leaked_mapping_is_caught() {
    catches("mapping-leak", "leak", "mappings");
}

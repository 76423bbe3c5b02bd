//! What launchers tell the processes that they start.
//!
//! They are tried from the innermost to the outermost: a script under `srun` may run `mpirun`, and
//! either may run `torchrun`, and the outer one's variables are then still set.

use crate::error::{Error, ErrorKind, Result};
use crate::sys::process::read_text;
use crate::wire::hello::Membership;
use crate::wire::key::checksum;

const OWN: Launcher =
    Launcher { rank: "FASTBOX_RANK", size: "FASTBOX_SIZE", job: &["FASTBOX_JOB"], details: &[] };
const TORCHRUN: Launcher = Launcher {
    rank: "LOCAL_RANK",
    size: "LOCAL_WORLD_SIZE",
    // The run's id is often the same for all jobs, and the port is not.
    job: &["MASTER_PORT"],
    details: &["MASTER_ADDR", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "GROUP_RANK"],
};
const OPEN_MPI: Launcher = Launcher {
    rank: "OMPI_COMM_WORLD_LOCAL_RANK",
    size: "OMPI_COMM_WORLD_LOCAL_SIZE",
    job: &["PMIX_NAMESPACE"],
    // Before version 5 the namespace is only a short hash of the host and the pid.
    details: &["PMIX_SERVER_TMPDIR", "OMPI_MCA_orte_precondition_transports"],
};
/// No variable names the job, so the launcher's process does.
const MPICH: Launcher =
    Launcher { rank: "MPI_LOCALRANKID", size: "MPI_LOCALNRANKS", job: &[], details: &[] };
const SRUN: Launcher = Launcher {
    rank: "SLURM_LOCALID",
    size: "SLURM_STEP_TASKS_PER_NODE",
    job: &["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_NODEID"],
    details: &["SLURM_CLUSTER_NAME"],
};

/// The names of a launcher's variables.
#[derive(PartialEq)]
struct Launcher {
    rank: &'static str,
    size: &'static str,
    /// Together these tell its jobs apart, with the details that are set.
    job: &'static [&'static str],
    details: &'static [&'static str],
}

/// The name of this process's job, and its place among the job's processes on this machine.
pub(super) fn detect() -> Result<(String, Membership)> {
    let is_set = |name| std::env::var_os(name).is_some();
    let launchers = [OWN, TORCHRUN, OPEN_MPI, MPICH, SRUN];
    // Scripts often set a rank alone, and a batch job of Slurm's has one without a step.
    let launcher = launchers.iter().find(|launcher| is_set(launcher.rank) && is_set(launcher.size));
    let none = "no launcher has set this process's rank and size; start it with `fastbox run -n N`, \
                mpirun, srun or torchrun, or call Group::join";
    let launcher = launcher.ok_or_else(|| Error::new(ErrorKind::NotFound, none))?;
    let size = if *launcher == SRUN { tasks_on_this_node()? } else { number(launcher.size)? };
    Ok((launcher.job_name()?, Membership { rank: number(launcher.rank)?, size }))
}

impl Launcher {
    fn job_name(&self) -> Result<String> {
        let unset = "FASTBOX_RANK and FASTBOX_SIZE are set, but not FASTBOX_JOB; set it to the same \
                     name for every rank, or start them with `fastbox run -n N`";
        if *self == OWN {
            std::env::var_os(OWN.job[0]).ok_or_else(|| Error::invalid(unset))?;
            return text(OWN.job[0]);
        }
        let mut parts = self.job.iter().map(|name| text(name)).collect::<Result<Vec<_>>>()?;
        if self.job.is_empty() {
            parts.push(launcher_process(self.rank));
        }
        parts.extend(self.details.iter().map(|name| text(name).unwrap_or_default()));
        let bytes: Vec<u64> = parts.join("\0").bytes().map(u64::from).collect();
        Ok(format!("job-{}-{:016x}", crate::sys::process::user(), checksum(&bytes)))
    }
}

fn text(name: &str) -> Result<String> {
    std::env::var(name).map_err(|cause| {
        Error::invalid(format_args!("{name}: {cause}; let it pass from the launcher unchanged"))
    })
}

fn number(name: &str) -> Result<usize> {
    let value = text(name)?;
    value.parse().map_err(|_| nonsense(name, &value))
}

fn nonsense(name: &str, value: &str) -> Error {
    Error::invalid(format_args!(
        "{name}={value:?} makes no sense; let it pass from the launcher unchanged"
    ))
}

/// Slurm lists the tasks of all nodes: `2(x3),1` is three nodes with two each, and one with one.
fn tasks_on_this_node() -> Result<usize> {
    let (list, mut node) = (text(SRUN.size)?, number("SLURM_NODEID")?);
    for run in list.split(',') {
        let repeated = run.strip_suffix(')').and_then(|run| run.split_once("(x"));
        let (tasks, nodes) = repeated.unwrap_or((run, "1"));
        let (Ok(tasks), Ok(nodes)) = (tasks.parse(), nodes.parse::<usize>()) else { break };
        match node.checked_sub(nodes) {
            Some(later) => node = later,
            None => return Ok(tasks),
        }
    }
    Err(nonsense(SRUN.size, &list))
}

/// The pid and the start time of the nearest ancestor that was not started with this process's
/// value of `variable`. That passes over scripts between the launcher and the program.
fn launcher_process(variable: &str) -> String {
    let setting = format!("{variable}={}", text(variable).unwrap_or_default());
    let mut pid = std::os::unix::process::parent_id().to_string();
    loop {
        let status = read_text(format!("/proc/{pid}/stat")).unwrap_or_default();
        // The fields after the program's name, which may have anything in it.
        let fields: Vec<&str> = status.rsplit(')').next().unwrap_or("").split(' ').collect();
        let (Some(parent), Some(started)) = (fields.get(2), fields.get(20)) else { return pid };
        let variables = read_text(format!("/proc/{pid}/environ")).unwrap_or_default();
        if !variables.split('\0').any(|found| found == setting) {
            return format!("{pid} {started}");
        }
        pid = (*parent).to_owned();
    }
}

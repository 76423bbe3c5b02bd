//! `Group::from_env` under each launcher's variables, and the examples.

use std::process::{Command, Stdio};

use fastbox::{ErrorKind, Group, Op};

use crate::common::{Process, Role, example, fails, not_tried, role, unique_name};

/// Checks that it is in a group of this size with processes that were given the same mark.
fn member() -> Role {
    role("member", |argument| {
        let (size, mark) = argument.split_once(' ').unwrap();
        let (mut group, mark) = (Group::from_env().unwrap(), mark.parse().unwrap());
        assert_eq!(group.size().to_string(), size);
        let sum = group.alloc(1).unwrap();
        (0..group.size()).for_each(|to| _ = group.atomic(to, sum, Op::Add(mark)).unwrap());
        group.barrier().unwrap();
        assert_eq!(group.atomic(group.rank(), sum, Op::Load).unwrap(), mark * group.size() as u64);
    })
}

fn with_variables(mut command: Command, variables: &str) -> Command {
    let settings = variables.split_whitespace().map(|setting| setting.split_once('=').unwrap());
    command.envs(settings);
    command
}

#[test]
fn each_launchers_variables_give_local_ranks_and_keep_jobs_apart() {
    let member = member();
    let outer = "SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=1 SLURM_NODEID=0 SLURM_STEP_ID=0";
    for variables in [
        "FASTBOX_RANK={rank} FASTBOX_SIZE=3 FASTBOX_JOB={job}",
        "LOCAL_RANK={rank} LOCAL_WORLD_SIZE=3 WORLD_SIZE=6 TORCHELASTIC_RUN_ID=none MASTER_PORT={job}",
        "OMPI_COMM_WORLD_LOCAL_RANK={rank} OMPI_COMM_WORLD_LOCAL_SIZE=3 PMIX_NAMESPACE={job}",
        "SLURM_LOCALID={rank} SLURM_STEP_TASKS_PER_NODE=2(x3),3(x2),1 SLURM_NODEID=4 \
         SLURM_JOB_ID=7 SLURM_STEP_ID={job}",
    ] {
        let jobs = [unique_name(), unique_name()];
        let start = |process: usize| {
            let (rank, job) = (process / 2, process % 2);
            let variables = variables.replace("{rank}", &rank.to_string());
            let variables = format!("{outer} {}", variables.replace("{job}", &jobs[job]));
            Process(with_variables(member.command(format!("3 {job}")), &variables).spawn().unwrap())
        };
        (0..6).map(start).collect::<Vec<_>>().into_iter().for_each(Process::succeeds);
    }
}

#[test]
fn missing_or_bad_variables_are_named() {
    let lost = role("lost", |word| {
        let kind = if word == "launcher" { ErrorKind::NotFound } else { ErrorKind::InvalidInput };
        fails(Group::from_env(), kind, &[word]);
    });
    for (variables, word) in [
        ("LOCAL_RANK=0 SLURM_LOCALID=0", "launcher"),
        ("FASTBOX_RANK=0 FASTBOX_SIZE=1", "FASTBOX_JOB; set it"),
        ("FASTBOX_RANK=-1 FASTBOX_SIZE=1 FASTBOX_JOB=a", "FASTBOX_RANK"),
        ("MPI_LOCALRANKID=3 MPI_LOCALNRANKS=2", "rank 3 of 2"),
        ("SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=2(x3) SLURM_NODEID=3", "TASKS_PER_NODE"),
    ] {
        Process(with_variables(lost.command(word), variables).spawn().unwrap()).succeeds();
    }
}

/// Runs two jobs at once. Each rank is behind a shell, as with a wrapper script.
#[test]
fn mpi_launchers_start_groups() {
    let member = member();
    let launchers = std::env::var("FASTBOX_TEST_MPIRUN").unwrap_or_default();
    if launchers.is_empty() {
        return not_tried("set FASTBOX_TEST_MPIRUN to MPI launchers, with colons between them");
    }
    let permissions = "OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
        OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe";
    for launcher in launchers.split(':') {
        let jobs = [1, 2].map(|mark| {
            let (rank, folder) =
                (member.command(format!("3 {mark}")), crate::common::system::Folder::new());
            let mut command = with_variables(Command::new(launcher), permissions);
            command.args(["-n", "3", "sh", "-c", "\"$@\" && true", "sh"]).env("TMPDIR", &folder.0);
            command.arg(rank.get_program()).args(rank.get_args()).stdin(Stdio::null());
            command.envs(rank.get_envs().filter_map(|(name, value)| Some((name, value?))));
            (Process(command.stdout(Stdio::null()).spawn().unwrap()), folder)
        });
        jobs.into_iter().for_each(|(job, _folder)| job.succeeds());
    }
}

/// What the first rank of an example prints.
fn run_example(name: &str, size: usize, arguments: &[&str]) -> Option<String> {
    let job = unique_name();
    let start = |rank| {
        let variables = format!("FASTBOX_JOB={job} FASTBOX_RANK={rank} FASTBOX_SIZE={size}");
        let mut command = with_variables(example(name)?, &variables);
        Some(Process(command.args(arguments).stdout(Stdio::piped()).spawn().unwrap()))
    };
    let mut ranks = (0..size).map(start).collect::<Option<Vec<_>>>()?;
    let printed = std::io::read_to_string(ranks[0].0.stdout.take().unwrap()).unwrap();
    ranks.into_iter().for_each(Process::succeeds);
    Some(printed)
}

#[test]
fn the_stencil_equals_the_one_process_result_bit_for_bit() {
    const SIDE: usize = 13;
    let mut plate = [[0.0_f64; SIDE + 2]; SIDE + 2];
    plate.iter_mut().for_each(|row| row[0] = 60.0);
    plate[0].fill(100.0);
    for _ in 0..200 {
        let old = plate;
        for (y, x) in (1..=SIDE).flat_map(|y| (1..=SIDE).map(move |x| (y, x))) {
            plate[y][x] = (old[y - 1][x] + old[y + 1][x] + old[y][x - 1] + old[y][x + 1]) / 4.0;
        }
    }
    let Some(alone) = run_example("jacobi", 1, &["13", "200"]) else { return };
    assert!(alone.contains(&format!("at {:e};", plate[7][7])), "{alone}");
    for size in [2, 5, SIDE] {
        assert_eq!(run_example("jacobi", size, &["13", "200"]).unwrap(), alone);
    }
}

#[test]
fn conjugate_gradients_find_the_solution_and_the_same_bits_again() {
    for size in [1, 3, 7] {
        let Some(printed) = run_example("conjugate_gradient", size, &["12"]) else { return };
        let error: f64 = printed.trim().rsplit(' ').next().unwrap().parse().unwrap();
        assert!(error < 1e-10, "{printed}");
        assert_eq!(run_example("conjugate_gradient", size, &["12"]).unwrap(), printed);
    }
}

#[test]
fn the_hash_table_loses_no_key_and_no_count() {
    let Some(printed) = run_example("hash_table", 4, &["20000"]) else { return };
    assert_eq!(printed, "20000 keys, counted 80000 times\n");
}

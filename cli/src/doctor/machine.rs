//! What the kernel tells about this machine and this process.

use std::fs;

use fastbox::HugePages;
use serde::Serialize;

#[derive(Serialize)]
pub struct Machine {
    pub kernel: Option<String>,
    pub page_size: usize,
    /// The CPUs that this process may run on.
    pub cpus: Option<String>,
    /// It is `None` where the kernel has no Yama.
    pub yama: Option<Yama>,
    pub seccomp: &'static str,
    /// It is `None` where `/proc/sys` cannot be read.
    pub overcommit: Option<Overcommit>,
    pub huge_pages: Vec<HugePagePool>,
    pub limits: Vec<Limit>,
    pub caches: Vec<Cache>,
}

#[derive(Serialize)]
pub struct Yama {
    pub ptrace_scope: u64,
    pub meaning: &'static str,
}

/// The setting `vm.overcommit_memory`.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Overcommit {
    Heuristic,
    Always,
    Strict,
}

#[derive(Serialize)]
pub struct HugePagePool {
    pub size: u64,
    pub total: u64,
    pub free: u64,
}

#[derive(Serialize)]
pub struct Limit {
    pub name: &'static str,
    /// It is `None` if there is no limit.
    pub value: Option<u64>,
    pub bounds: &'static str,
}

#[derive(Serialize, PartialEq)]
pub struct Cache {
    pub level: u64,
    pub size: u64,
    /// For each cache of this kind, the CPUs that share it.
    pub shared_by: Vec<String>,
}

impl Machine {
    pub fn inspect() -> Self {
        Self {
            kernel: text("/proc/sys/kernel/osrelease"),
            // SAFETY: sysconf has no preconditions.
            page_size: unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize,
            cpus: status("Cpus_allowed_list"),
            yama: number("/proc/sys/kernel/yama/ptrace_scope").map(yama),
            seccomp: match status("Seccomp").as_deref() {
                Some("0") => "off",
                Some("2") => "filter",
                _ => "unknown",
            },
            overcommit: match number("/proc/sys/vm/overcommit_memory") {
                Some(0) => Some(Overcommit::Heuristic),
                Some(1) => Some(Overcommit::Always),
                Some(2) => Some(Overcommit::Strict),
                _ => None,
            },
            huge_pages: HugePages::sizes().into_iter().map(huge_page_pool).collect(),
            limits: limits(),
            caches: caches(),
        }
    }
}

fn text(path: &str) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

fn number(path: &str) -> Option<u64> {
    text(path)?.parse().ok()
}

fn status(field: &str) -> Option<String> {
    let value = |line: &str| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned());
    text("/proc/self/status")?.lines().find_map(value)
}

fn yama(ptrace_scope: u64) -> Yama {
    let meaning = match ptrace_scope {
        0 => "CMA is open to processes of the same user",
        1 => "CMA reaches only descendants, and processes that set Config::allow_ptrace",
        2 => "CMA needs CAP_SYS_PTRACE",
        _ => "CMA is off until the next boot",
    };
    Yama { ptrace_scope, meaning }
}

fn huge_page_pool(size: usize) -> HugePagePool {
    let folder = format!("/sys/kernel/mm/hugepages/hugepages-{}kB", size / 1024);
    let count = |name| number(&format!("{folder}/{name}_hugepages")).unwrap_or(0);
    let free = count("free").saturating_sub(count("resv"));
    HugePagePool { size: size as u64, total: count("nr"), free }
}

fn limits() -> Vec<Limit> {
    let resources = [
        ("RLIMIT_NOFILE", libc::RLIMIT_NOFILE, "peers, pool chunks and shared regions"),
        ("RLIMIT_AS", libc::RLIMIT_AS, "bytes mapped"),
        ("RLIMIT_FSIZE", libc::RLIMIT_FSIZE, "bytes of one segment, chunk or shared region"),
        ("RLIMIT_MEMLOCK", libc::RLIMIT_MEMLOCK, "bytes registered with Mlock"),
    ];
    let of_process = resources.into_iter().filter_map(|(name, resource, bounds)| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is writable.
        let is_known = unsafe { libc::getrlimit(resource, &mut limit) } == 0;
        let value = (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur);
        is_known.then_some(Limit { name, value, bounds })
    });
    let settings =
        [("vm.max_map_count", "mappings"), ("net.core.somaxconn", "clients not yet accepted")];
    let of_kernel = settings.into_iter().filter_map(|(name, bounds)| {
        let value = number(&format!("/proc/sys/{}", name.replace('.', "/")))?;
        Some(Limit { name, value: Some(value), bounds })
    });
    of_process.chain(of_kernel).collect()
}

fn caches() -> Vec<Cache> {
    const CPUS: &str = "/sys/devices/system/cpu";
    let folders = fs::read_dir(CPUS).into_iter().flatten().flatten();
    let mut cpus: Vec<u32> = folders
        .filter_map(|folder| folder.file_name().to_str()?.strip_prefix("cpu")?.parse().ok())
        .collect();
    cpus.sort_unstable();
    let mut caches: Vec<Cache> = Vec::new();
    for (cpu, index) in cpus.into_iter().flat_map(|cpu| (0..8).map(move |index| (cpu, index))) {
        let Some((level, size, sharers)) =
            data_cache(&format!("{CPUS}/cpu{cpu}/cache/index{index}"))
        else {
            continue;
        };
        match caches.iter_mut().find(|cache| (cache.level, cache.size) == (level, size)) {
            Some(cache) if cache.shared_by.contains(&sharers) => {}
            Some(cache) => cache.shared_by.push(sharers),
            None => caches.push(Cache { level, size, shared_by: vec![sharers] }),
        }
    }
    caches.sort_by_key(|cache| cache.level);
    caches
}

/// The level, the size and the CPUs of the cache that `folder` describes, unless it holds code.
fn data_cache(folder: &str) -> Option<(u64, u64, String)> {
    let field = |name| text(&format!("{folder}/{name}"));
    field("type").filter(|kind| kind != "Instruction")?;
    let kib: u64 = field("size")?.strip_suffix('K')?.parse().ok()?;
    Some((field("level")?.parse().ok()?, kib << 10, field("shared_cpu_list")?))
}

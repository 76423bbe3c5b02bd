//! More processes than cores. `benches/mpi/crowd.c` is the twin.

use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastbox::{Endpoint, Link, PeerId};

use crate::table::Table;
use crate::turns::median;
use crate::work::{Transport, read_all};
use crate::{Options, ratio, units};

pub const RANKS: usize = 16;
const REPETITIONS: usize = 200;
/// Larger messages might fill a ring or a socket while every rank is still sending.
const LARGEST: usize = 4096;

/// One rank's ways to the others. Index `n` leads to the rank `n + 1` places further on.
struct Rank {
    is_root: bool,
    sockets: Vec<UnixStream>,
    links: Vec<Link>,
    endpoint: Peers,
}

struct Peers(Endpoint, Vec<PeerId>);

trait Mesh {
    fn send_message(&mut self, to: usize, message: &[u8]) -> Result<()>;
    fn recv_message(&mut self, from: usize, room: &mut [u8]) -> Result<()>;
}

impl<P: Transport> Mesh for Vec<P> {
    fn send_message(&mut self, to: usize, message: &[u8]) -> Result<()> {
        self[to].send_message(message)
    }

    fn recv_message(&mut self, from: usize, room: &mut [u8]) -> Result<()> {
        self[from].recv_message(room)
    }
}

impl Mesh for Peers {
    fn send_message(&mut self, to: usize, message: &[u8]) -> Result<()> {
        Ok(self.0.send(self.1[to], message)?)
    }

    fn recv_message(&mut self, from: usize, _: &mut [u8]) -> Result<()> {
        read_all(&self.0.recv_from(self.1[from])?);
        Ok(())
    }
}

/// Receives with `recv`, whoever sent.
struct FromAnybody<'a>(&'a mut Peers);

impl Mesh for FromAnybody<'_> {
    fn send_message(&mut self, to: usize, message: &[u8]) -> Result<()> {
        self.0.send_message(to, message)
    }

    fn recv_message(&mut self, _: usize, _: &mut [u8]) -> Result<()> {
        read_all(&self.0.0.recv()?.1);
        Ok(())
    }
}

/// One token goes round once.
fn ring(mesh: &mut dyn Mesh, is_root: bool, buffer: &mut [u8]) -> Result<()> {
    if !is_root {
        mesh.recv_message(RANKS - 2, buffer)?;
    }
    buffer.fill(1);
    mesh.send_message(0, buffer)?;
    if is_root { mesh.recv_message(RANKS - 2, buffer) } else { Ok(()) }
}

fn all_to_all(mesh: &mut dyn Mesh, _: bool, buffer: &mut [u8]) -> Result<()> {
    for to in 0..RANKS - 1 {
        buffer.fill(to as u8);
        mesh.send_message(to, buffer)?;
    }
    (0..RANKS - 1).rev().try_for_each(|from| mesh.recv_message(from, buffer))
}

type Pattern = fn(&mut dyn Mesh, bool, &mut [u8]) -> Result<()>;
/// With the steps that a repetition is divided into: hops, or one whole exchange.
const PATTERNS: [(&str, Pattern, usize); 2] =
    [("ring", ring, RANKS), ("all-to-all", all_to_all, 1)];
const CONTESTANTS: [&str; 4] = ["socket", "fastbox-links", "fastbox-recv_from", "fastbox-recv"];

impl Rank {
    fn join(
        rank: usize,
        name: &str,
        sockets: Vec<UnixStream>,
        mut for_links: Vec<UnixStream>,
    ) -> Result<Self> {
        let other = |index: usize| (rank + 1 + index) % RANKS;
        // All meet their partners in rising order, so that no waits form a circle.
        for_links.rotate_right(rank);
        let links = for_links.into_iter().map(Link::from_socket);
        let mut links = links.collect::<Result<Vec<_>, _>>()?;
        links.rotate_left(rank);

        let (mut endpoint, mut ids) = (Endpoint::bind(&format!("{name}-{rank}"))?, [None; RANKS]);
        for (lower, id) in ids.iter_mut().enumerate().take(rank) {
            let peer =
                endpoint.connect_timeout(&format!("{name}-{lower}"), Duration::from_secs(30))?;
            endpoint.send(*id.insert(peer), &[rank as u8])?;
        }
        for _ in rank + 1..RANKS {
            let (peer, message) = endpoint.recv()?;
            ids[usize::from(message[0])] = Some(peer);
        }
        let ids = (0..RANKS - 1).filter_map(|index| ids[other(index)]).collect();
        Ok(Self { is_root: rank == 0, sockets, links, endpoint: Peers(endpoint, ids) })
    }

    fn barrier(&mut self) -> Result<()> {
        all_to_all(&mut self.sockets, self.is_root, &mut [0])
    }

    fn sample(&mut self, contestant: usize, pattern: Pattern, buffer: &mut [u8]) -> Result<f64> {
        self.barrier()?;
        let mesh: &mut dyn Mesh = match contestant {
            0 => &mut self.sockets,
            1 => &mut self.links,
            2 => &mut self.endpoint,
            _ => &mut FromAnybody(&mut self.endpoint),
        };
        (0..REPETITIONS / 10).try_for_each(|_| pattern(mesh, self.is_root, buffer))?;
        let start = Instant::now();
        (0..REPETITIONS).try_for_each(|_| pattern(mesh, self.is_root, buffer))?;
        let nanos = start.elapsed().as_nanos() as f64 / REPETITIONS as f64;
        self.barrier().map(|()| nanos)
    }

    fn report(&mut self, options: &Options) -> Result<String> {
        let title = format!("{RANKS} processes: one hop of a token, or one whole exchange");
        let heads = ["", "socket", "links", "lead", "recv_from", "lead", "recv", "lead"];
        let (mut table, mut raw) = (Table::new(title, &heads), String::new());
        for (name, pattern, steps) in PATTERNS {
            for size in options.sizes(&[8, 1024]) {
                let (mut buffer, mut samples) = (vec![0; size], CONTESTANTS.map(|_| Vec::new()));
                for _ in 0..options.plan(5, 0).rounds {
                    for (contestant, samples) in samples.iter_mut().enumerate() {
                        samples.push(self.sample(contestant, pattern, &mut buffer)? / steps as f64);
                    }
                }
                let nanos = samples.map(median);
                for (contestant, nanos) in CONTESTANTS.into_iter().zip(nanos) {
                    raw += &format!("{name} {size} {contestant} {nanos:.0}\n");
                }
                let others =
                    nanos[1..].iter().flat_map(|&own| [units::time(own), ratio(nanos[0], own)]);
                let cells = [units::time(nanos[0])].into_iter().chain(others);
                table.row(format!("{name} {}", units::size(size)), cells);
            }
        }
        Ok(if options.raw { raw } else { table.to_string() })
    }
}

/// For each rank its sockets, in the order of [`Rank`].
fn socket_mesh() -> Result<Vec<Vec<UnixStream>>> {
    let mut mesh: Vec<Vec<UnixStream>> = (0..RANKS).map(|_| Vec::new()).collect();
    for low in 0..RANKS {
        for high in low + 1..RANKS {
            let (one, other) = UnixStream::pair()?;
            mesh[low].push(one);
            mesh[high].push(other);
        }
        mesh[low].rotate_left(low);
    }
    Ok(mesh)
}

pub fn run(options: &Options) -> Result<String> {
    ensure!(options.sizes.iter().all(|&size| size <= LARGEST), "crowd takes sizes up to {LARGEST}");
    let name = format!("fastbox-crowd-{}", std::process::id());
    let mut meshes = [socket_mesh()?, socket_mesh()?];
    on_all_ranks(RANKS, |rank| {
        let [sockets, for_links] =
            meshes.each_mut().map(|mesh| std::mem::take(mesh).swap_remove(rank));
        Rank::join(rank, &name, sockets, for_links)?.report(options)
    })
}

/// Runs `body` with each rank in a process of its own, and returns the report of rank 0.
pub fn on_all_ranks(ranks: usize, body: impl FnOnce(usize) -> Result<String>) -> Result<String> {
    let mut children = Vec::new();
    let rank = loop {
        if children.len() == ranks - 1 {
            break 0;
        }
        // SAFETY: there is no other thread, so the child may do anything.
        match unsafe { libc::fork() } {
            ..0 => return Err(std::io::Error::last_os_error().into()),
            0 => break children.len() + 1,
            child => children.push(child),
        }
    };
    let report = body(rank);
    if rank > 0 {
        std::process::exit(report.inspect_err(|error| eprintln!("{error:#}")).is_err().into());
    }
    for child in children {
        // SAFETY: the child is this process's own, and a null status is allowed.
        unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) };
    }
    report
}

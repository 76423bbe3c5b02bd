//! Names: binding them, and connecting to them.

use std::fs::{self, File, Permissions};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::AtFlags;
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use nix::unistd::{self, Gid, Uid};

use super::interruption::NoCancel;
use super::process::{self, Creator};
use super::{Descriptor, Socket, wait_readable};
use crate::error::{Error, ErrorKind, Result};
use crate::sys::{Audience, Credentials, Deadline, Dialed};
use crate::tuning::FOLDER_LOCK_TIMEOUT;

/// Keeps fastbox's abstract names apart from other programs'.
const PREFIX: &str = "fastbox/";
const LONGEST_ADDRESS: usize = 107;
const FLAGS: SockFlag = SockFlag::SOCK_CLOEXEC.union(SockFlag::SOCK_NONBLOCK);

fn is_path(name: &str) -> bool {
    name.contains('/')
}

fn address(name: &str) -> Result<UnixAddr> {
    let (what, limit) = if is_path(name) {
        ("path", LONGEST_ADDRESS)
    } else {
        ("name", LONGEST_ADDRESS - PREFIX.len())
    };
    if name.is_empty() || name.len() > limit {
        let len = name.len();
        return Err(Error::invalid(format_args!(
            "the {what} {name:?} has {len} bytes; use one of 1 to {limit} bytes"
        )));
    }
    let address = if is_path(name) {
        UnixAddr::new(name)
    } else {
        UnixAddr::new_abstract(format!("{PREFIX}{name}").as_bytes())
    };
    address.map_err(|_| Error::invalid(format_args!("the path {name:?} has a NUL byte; remove it")))
}

fn new_socket() -> Result<Descriptor> {
    Descriptor::open(|| socket::socket(AddressFamily::Unix, SockType::Stream, FLAGS, None))
        .map_err(|cause| Error::os("make a socket", cause))
}

/// Connects to `name` without blocking.
pub(crate) fn dial(name: &str) -> Result<Dialed> {
    NameScan::default().dial(name)
}

/// Connects to many names, most of which nobody listens on. A socket that was not connected is used
/// again, which costs a third as much as a new one.
#[derive(Default)]
pub(crate) struct NameScan(Option<Descriptor>);

impl NameScan {
    pub(crate) fn dial(&mut self, name: &str) -> Result<Dialed> {
        let (address, descriptor) = (address(name)?, self.0.take().map_or_else(new_socket, Ok)?);
        let _no_cancel = NoCancel::begin();
        let Err(cause) = socket::connect(descriptor.as_fd().as_raw_fd(), &address) else {
            return Ok(Dialed::Connected(Socket::new(descriptor)));
        };
        self.0 = Some(descriptor);
        not_connected(name, cause)
    }
}

fn not_connected(name: &str, cause: Errno) -> Result<Dialed> {
    match cause {
        Errno::EAGAIN | Errno::EINTR => Ok(Dialed::Busy),
        Errno::ECONNREFUSED | Errno::ENOENT => Ok(Dialed::Nobody),
        Errno::EACCES if is_path(name) => Err(Error::new(
            ErrorKind::PermissionDenied,
            format_args!(
                "the permissions of {name:?} or of its folders shut out user {}; have the server \
                 name that user in Config::allow_user, even if it becomes that user after binding, \
                 and check the folders and any security policy",
                process::user()
            ),
        )),
        cause => Err(Error::os(format_args!("connect to {name:?}"), cause)),
    }
}

/// Whether a server may have changed its user or group since it began to listen.
///
/// This is only a hint: `/proc` may be missing or hide the server, and its pid may have been
/// reused.
pub(crate) fn may_be_outdated(server: Credentials) -> bool {
    let present_owner = || {
        let pid = server.pid?;
        let own_pid = fs::read_link("/proc/self").ok()?;
        // Otherwise `/proc` belongs to another pid namespace.
        (own_pid == Path::new(&std::process::id().to_string())).then_some(())?;
        fs::metadata(format!("/proc/{pid}")).ok()
    };
    match present_owner() {
        Some(owner) => (owner.uid(), owner.gid()) != (server.uid, server.gid),
        None => server.uid == 0,
    }
}

fn effective_ids() -> (Uid, Gid) {
    (Uid::effective(), Gid::effective())
}

#[derive(Debug)]
pub(crate) struct ListeningSocket {
    // The file is removed before the socket closes. Otherwise another server could take the path over
    // in between, and lose its file.
    _file: Option<SocketFile>,
    descriptor: Descriptor,
    /// The user and group at the last `listen`. The kernel reports these to clients as the
    /// server's.
    listens_as: (Uid, Gid),
    backlog: Backlog,
}

impl ListeningSocket {
    pub(crate) fn bind(name: &str, audience: Audience) -> Result<Self> {
        let (address, descriptor) = (address(name)?, new_socket()?);
        let bind = || socket::bind(descriptor.as_fd().as_raw_fd(), &address);
        // Between its bind and its listen a server looks dead, so both happen under the lock.
        let lock = if is_path(name) { lock_folder(Path::new(name))? } else { None };
        let mut bound = bind();
        if bound == Err(Errno::EADDRINUSE) && lock.is_some() && is_abandoned(name)? {
            let failed = |cause| Error::os(format_args!("remove the old socket {name:?}"), cause);
            fs::remove_file(name).map_err(failed)?;
            bound = bind();
        }
        let failed = |cause| Error::os(format_args!("listen on {name:?}"), cause);
        if bound == Err(Errno::EADDRINUSE) {
            let cure = "stop the server that has it, or choose another name";
            return Err(Error::new(
                ErrorKind::NameInUse,
                format_args!("{name:?} is taken; {cure}"),
            ));
        }
        bound.map_err(failed)?;
        let file = is_path(name).then(|| SocketFile::new(name, audience)).transpose()?;
        let listens_as = effective_ids();
        socket::listen(&descriptor, Backlog::MAXALLOWABLE).map_err(failed)?;
        Ok(Self { _file: file, descriptor, listens_as, backlog: Backlog::MAXALLOWABLE })
    }

    pub(crate) fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// Calls `listen` again if the process has changed its user or group, so that later clients are
    /// told the present ones.
    pub(crate) fn update_credentials(&mut self) {
        let ids = effective_ids();
        if ids != self.listens_as && socket::listen(&self.descriptor, self.backlog).is_ok() {
            self.listens_as = ids;
        }
    }

    /// Makes the kernel refuse new callers as busy while about this many wait to be accepted.
    pub(crate) fn limit_backlog(&mut self, callers: u8) {
        self.backlog = Backlog::new(callers).unwrap_or(self.backlog);
        // If this fails, the backlog only stays longer.
        let _ = socket::listen(&self.descriptor, self.backlog);
    }

    pub(crate) fn accept(&mut self) -> Result<Option<Socket>> {
        let accepted = Descriptor::open(|| {
            let fd = socket::accept4(self.descriptor.as_fd().as_raw_fd(), FLAGS)?;
            // SAFETY: `accept4` has just made this descriptor.
            Ok(unsafe { OwnedFd::from_raw_fd(fd) })
        });
        // A client that saw outdated credentials connects again, and must then see the present
        // ones.
        self.update_credentials();
        match accepted {
            Ok(descriptor) => Ok(Some(Socket::new(descriptor))),
            Err(Errno::EAGAIN | Errno::EINTR | Errno::ECONNABORTED) => Ok(None),
            Err(cause) => Err(Error::os("accept a connection", cause)),
        }
    }
}

/// Makes a folder for sockets, unless it exists.
pub(crate) fn make_folder(path: &str, audience: Audience) -> Result<()> {
    let made = fs::create_dir(path).and_then(|()| match audience {
        Audience::OwnUser => Ok(()),
        Audience::AllUsers => fs::set_permissions(path, Permissions::from_mode(0o777)),
    });
    match made {
        Err(cause) if cause.kind() != std::io::ErrorKind::AlreadyExists => {
            Err(Error::os(format_args!("make the folder {path:?}"), cause))
        }
        _ => Ok(()),
    }
}

/// The entries of a folder that `is_ours` picks, without the sockets whose servers are gone. Those
/// are removed, where this process may do that.
pub(crate) fn live_sockets(folder: &str, is_ours: impl Fn(&str) -> bool) -> Result<Vec<String>> {
    let list = || fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect();
    let entries: std::io::Result<Vec<_>> = process::above_stdio(list);
    let entries = entries.map_err(|cause| Error::os(format_args!("list {folder:?}"), cause))?;
    // The probe is a datagram socket. If a server is alive, the kernel refuses the probe for its
    // type, so the server never sees it. `ECONNREFUSED` means that nobody listens.
    let probe =
        Descriptor::open(|| socket::socket(AddressFamily::Unix, SockType::Datagram, FLAGS, None))
            .map_err(|cause| Error::os("make a socket", cause))?;
    let (mut live, _no_cancel) = (Vec::new(), NoCancel::begin());
    for name in entries.iter().filter_map(|name| name.to_str()).filter(|name| is_ours(name)) {
        let path = format!("{folder}/{name}");
        if socket::connect(probe.as_fd().as_raw_fd(), &address(&path)?) == Err(Errno::ECONNREFUSED)
            && let Some(_lock) = lock_folder(Path::new(&path))?
            && is_abandoned(&path).unwrap_or(false)
        {
            let _ = fs::remove_file(&path);
        } else {
            live.push(name.to_owned());
        }
    }
    Ok(live)
}

/// Whether `path` is a socket whose server is gone.
fn is_abandoned(path: &str) -> Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(found) if found.file_type().is_socket() => Ok(matches!(dial(path)?, Dialed::Nobody)),
        Ok(_) => Err(Error::new(
            ErrorKind::NameInUse,
            format_args!("{path:?} exists and is not a socket; remove it, or choose another path"),
        )),
        Err(_) => Ok(false),
    }
}

/// Locks the folder of `path` until the result is dropped. `None` if it cannot be locked.
fn lock_folder(path: &Path) -> Result<Option<Descriptor>> {
    let folder = path.parent().unwrap_or(path);
    let lock = match Descriptor::open(|| File::open(folder).map(OwnedFd::from)) {
        Ok(lock) => lock,
        // Without the lock, a dead server's path would be reported as taken.
        Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
            return Err(Error::os(format_args!("lock the folder {folder:?}"), cause));
        }
        Err(_) => return Ok(None),
    };
    let deadline = Deadline::after(FOLDER_LOCK_TIMEOUT);
    loop {
        // SAFETY: `flock` takes no pointer.
        let locked =
            unsafe { libc::flock(lock.as_fd().as_raw_fd(), libc::LOCK_EX | libc::LOCK_NB) };
        match Errno::result(locked) {
            Ok(_) => return Ok(Some(lock)),
            Err(Errno::EWOULDBLOCK) if deadline.has_passed() => {
                let text = format!("another process keeps {folder:?} locked; use another folder");
                return Err(Error::new(ErrorKind::TimedOut, text));
            }
            Err(Errno::EWOULDBLOCK) => wait_readable(None, deadline.min(Deadline::retry()))?,
            Err(_) => return Ok(None),
        }
    }
}

/// A socket's entry in the file system, removed when its server ends in good order.
#[derive(Debug)]
struct SocketFile {
    path: PathBuf,
    inode: (u64, u64),
    creator: Creator,
}

impl SocketFile {
    fn new(name: &str, audience: Audience) -> Result<Self> {
        let make = || -> std::io::Result<Self> {
            let path = std::path::absolute(name)?;
            let file = Self { inode: inode(&path)?, path, creator: Creator::current() };
            if audience == Audience::AllUsers {
                fs::set_permissions(name, Permissions::from_mode(0o666))?;
            }
            if Uid::effective().is_root() {
                // If this fails the socket stays root's, and a caller's error names the cure.
                let _ = give_to_folder_owner(&file.path);
            }
            Ok(file)
        };
        make().map_err(|cause| Error::os(format_args!("set up the socket {name:?}"), cause))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if !self.creator.is_forked() && inode(&self.path).is_ok_and(|found| found == self.inode) {
            // A file that stays is taken over by the next bind.
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// Gives a socket that root has bound to the user who owns its folder, and so could replace it
/// anyway. A daemon that then becomes that user can be reached by it, and can remove the socket.
fn give_to_folder_owner(path: &Path) -> std::io::Result<()> {
    let owner = Uid::from_raw(fs::metadata(path.parent().unwrap_or(path))?.uid());
    if owner.is_root() {
        return Ok(());
    }
    // That user could put a link to another file there, so the file is opened and checked first.
    let open =
        || File::options().read(true).custom_flags(libc::O_PATH | libc::O_NOFOLLOW).open(path);
    let file = Descriptor::open(|| open().map(OwnedFd::from))?;
    let status = nix::sys::stat::fstat(&file)?;
    if status.st_mode & libc::S_IFMT == libc::S_IFSOCK && status.st_nlink == 1 {
        unistd::fchownat(&file, "", Some(owner), None, AtFlags::AT_EMPTY_PATH)?;
    }
    Ok(())
}

fn inode(path: &Path) -> std::io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|found| (found.dev(), found.ino()))
}

//! The calls that only Linux has. Each has a stub of the same name in `other.rs`.

use std::{
    ffi::CStr,
    fs::File,
    io,
    ops::Range,
    os::{
        fd::{AsRawFd, OwnedFd},
        linux::net::SocketAddrExt,
        unix::{
            net::{SocketAddr, UnixDatagram},
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::Path,
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use rustix::{
    event::EventfdFlags,
    fs::{AtFlags, CWD, FallocateFlags, MemfdFlags, Mode, OFlags, ResolveFlags, SeekFrom},
    io::Errno,
    mm::MlockAllFlags,
    mount::{MountFlags, MountPropagationFlags, UnmountFlags},
    process,
    process::{Pid, PidfdFlags, Resource, Rlimit, Signal},
    thread::{CpuSet, UnshareFlags},
    time::{ClockId, clock_gettime},
};

use crate::{task::Consumption, units::Bytes};

const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// `openat2` fails on `..` in a link if anything on the machine is renamed meanwhile, so it is
/// retried.
const LOOKUP_TRIES: usize = 100;
const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;
const HIGHEST_PRIORITY: i32 = -20;
/// The unit of I/O in `rusage`.
const BLOCK: Bytes = Bytes::new(512);

/// Fails on any other system, and says that `what` needs Linux.
pub(crate) fn require_linux(_what: &str) -> io::Result<()> {
    Ok(())
}

/// The time since boot. Unlike `Instant`, it includes the time for which the machine was suspended.
pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// An `O_PATH` handle to `path`, which identifies the file without opening it for I/O.
pub(crate) fn handle(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, HANDLE, Mode::empty())?.into())
}

/// Like [`handle`], but a final symbolic link is not followed.
pub(crate) fn handle_unfollowed(path: &Path) -> io::Result<File> {
    Ok(rustix::fs::open(path, HANDLE | OFlags::NOFOLLOW, Mode::empty())?.into())
}

/// Like [`handle`], but the magic links of `/proc` are refused. With a `root`, the path and its
/// links are resolved from there and cannot leave it.
pub(crate) fn handle_within(root: Option<&File>, path: &Path) -> io::Result<File> {
    let (start, rules) = match root {
        Some(root) => (rustix::fd::AsFd::as_fd(root), ResolveFlags::IN_ROOT),
        None => (CWD, ResolveFlags::empty()),
    };
    let rules = rules | ResolveFlags::NO_MAGICLINKS;
    for _ in 0..LOOKUP_TRIES {
        match rustix::fs::openat2(start, path, HANDLE, Mode::empty(), rules) {
            Err(Errno::AGAIN) => {}
            Err(Errno::NOSYS) => return Err(io::Error::other("it needs Linux 5.6 or later")),
            opened => return Ok(opened?.into()),
        }
    }
    Err(Errno::AGAIN.into())
}

/// The first range of data at or after `offset`, skipping holes. This moves the file's position.
pub(crate) fn next_data(file: &File, offset: u64) -> io::Result<Option<Range<u64>>> {
    match rustix::fs::seek(file, SeekFrom::Data(offset)) {
        Ok(start) => Ok(Some(start..rustix::fs::seek(file, SeekFrom::Hole(start))?)),
        Err(Errno::NXIO) => Ok(None),
        // The filesystem does not report holes.
        Err(Errno::INVAL | Errno::NOTSUP) => Ok(Some(offset..u64::MAX)),
        Err(error) => Err(error.into()),
    }
}

/// A new `O_TMPFILE` file on the filesystem of `folder`. It is deleted on close unless it was
/// named.
pub(crate) fn unnamed_file(folder: &Path, mode: u32) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(folder, flags, Mode::from_raw_mode(mode))?.into())
}

/// Links a file from [`unnamed_file`] at `path`. Fails if `path` exists.
pub(crate) fn name_file(file: &File, path: &Path) -> io::Result<()> {
    let own = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(rustix::fs::linkat(CWD, own, CWD, path, AtFlags::SYMLINK_FOLLOW)?)
}

/// A file that has no name and needs no disk.
pub(crate) fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("snugfit", MemfdFlags::CLOEXEC)?.into())
}

pub(crate) fn make_fifo(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(CWD, path, Mode::empty())?)
}

/// Whether files in `folder` take memory rather than disk.
pub(crate) fn is_in_memory(folder: &Path) -> bool {
    let found = rustix::fs::statfs(folder);
    found.is_ok_and(|found| [TMPFS_MAGIC, RAMFS_MAGIC].contains(&(found.f_type as u32)))
}

pub(crate) fn sync_filesystem(folder: &Path) -> io::Result<()> {
    sync_filesystem_of(&File::open(folder)?)
}

/// From Linux 5.8, this also fails if any write-back has failed since `file` was opened.
pub(crate) fn sync_filesystem_of(file: &File) -> io::Result<()> {
    Ok(rustix::fs::syncfs(file)?)
}

/// Allocates `size` on the filesystem of `folder` to a file with no name, and frees it again.
pub(crate) fn try_allocating(folder: &Path, size: Bytes) -> io::Result<()> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = rustix::fs::open(folder, flags, Mode::empty())?;
    Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), 0, size.get())?)
}

/// Mounts a filesystem so that set-user-ID bits and device files have no effect on it.
pub(crate) fn mount(kind: &str, device: &Path, folder: &Path, options: &CStr) -> io::Result<()> {
    let flags = MountFlags::NOATIME | MountFlags::NOSUID | MountFlags::NODEV;
    Ok(rustix::mount::mount(device, folder, kind, flags, options)?)
}

/// Fails if nothing is mounted there, or it is in use.
pub(crate) fn unmount(folder: &Path) -> io::Result<()> {
    Ok(rustix::mount::unmount(folder, UnmountFlags::NOFOLLOW)?)
}

/// Lazily unmounts `folder` and the mounts on top of it. A busy one is freed when its last user
/// ends.
pub(crate) fn detach(folder: &Path) -> io::Result<()> {
    // Otherwise, unmounting the copy of a shared mount would unmount the original as well.
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change(folder, private)?;
    Ok(rustix::mount::unmount(folder, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW)?)
}

/// Makes this process a subreaper: the new parent of every descendant whose own parent ends.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Waits for `child`, and also returns what it and the children that it waited for have consumed.
#[expect(unsafe_code, reason = "rustix has no `wait4`")]
pub(crate) fn wait_and_measure(child: Child) -> io::Result<(ExitStatus, Consumption)> {
    let id = Pid::from_child(&child).as_raw_nonzero().get();
    // SAFETY: `rusage` holds only integers, for which zero is valid.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
    // SAFETY: both pointers are to live values of the types that `wait4` writes.
    while unsafe { libc::wait4(id, &raw mut status, 0, &raw mut usage) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    let time = |time: libc::timeval| {
        Duration::from_secs(time.tv_sec as u64) + Duration::from_micros(time.tv_usec as u64)
    };
    // A kernel that does not count I/O reports zeros.
    let is_counted = Path::new("/proc/self/io").exists();
    let consumption = Consumption {
        cpu_time: Some(time(usage.ru_utime) + time(usage.ru_stime)),
        bytes_read: is_counted.then(|| BLOCK * usage.ru_inblock as u64),
        bytes_written: is_counted.then(|| BLOCK * usage.ru_oublock as u64),
    };
    Ok((ExitStatus::from_raw(status), consumption))
}

/// Asks for `signal` when the thread that started this process ends.
pub(crate) fn signal_at_parents_death(signal: Signal) -> io::Result<()> {
    Ok(process::set_parent_process_death_signal(Some(signal))?)
}

/// Signals the process `id`, if `is_target` confirms it. A pidfd is opened before the check, so a
/// later process that reuses the id is not signalled.
pub(crate) fn signal_if(id: Pid, signal: Signal, is_target: impl Fn() -> bool) -> io::Result<()> {
    Ok(match (process::pidfd_open(id, PidfdFlags::empty()), is_target()) {
        (Ok(handle), true) => process::pidfd_send_signal(handle, signal),
        // Before Linux 5.3, and in some sandboxes, there are no pidfds.
        (Err(_), true) => process::kill_process(id, signal),
        (_, false) => Err(Errno::SRCH),
    }?)
}

/// Names the current thread. The main thread's name is the one that `ps` lists.
pub(crate) fn name_thread(name: &CStr) -> io::Result<()> {
    Ok(rustix::thread::set_name(name)?)
}

/// Gives this one thread the highest priority, which only root may do.
pub(crate) fn raise_thread_priority() -> io::Result<()> {
    Ok(process::setpriority_process(Some(rustix::thread::gettid()), HIGHEST_PRIORITY)?)
}

/// Keeps each page of this process in memory from its first use. This takes `CAP_IPC_LOCK`.
pub(crate) fn lock_memory() -> io::Result<()> {
    // The capability lifts this limit. Without it, locking could succeed under a higher limit, and
    // a later allocation would then fail.
    let limit = process::getrlimit(Resource::Memlock);
    process::setrlimit(Resource::Memlock, Rlimit { current: Some(0), ..limit })?;
    let pages = MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT;
    Ok(rustix::mm::mlockall(pages)?)
}

/// The cpus on which this thread may run.
pub(crate) fn affinity() -> io::Result<Vec<usize>> {
    let set = rustix::thread::sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Sets the cpus on which `thread` may run. `None` means the current thread.
pub(crate) fn set_affinity(thread: Option<Pid>, cpus: &[usize]) -> io::Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    Ok(rustix::thread::sched_setaffinity(thread, &set)?)
}

pub(crate) fn current_cpu() -> usize {
    rustix::thread::sched_getcpu()
}

/// Takes a machine-wide lock on `name`, until the descriptor is closed. The lock is an abstract
/// socket, which needs no file and no privilege.
pub(crate) fn lock_name(name: &str) -> io::Result<OwnedFd> {
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    socket.shutdown(std::net::Shutdown::Read)?;
    Ok(socket.into())
}

/// Makes the allocator return large freed blocks to the kernel. By default glibc raises its
/// threshold over time and keeps them, separately for each thread.
pub(crate) fn release_large_blocks() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "only the C library can be told this")]
    // SAFETY: `mallopt` takes the allocator's lock, and changes only how later blocks are
    // allocated.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

pub(crate) fn page_size() -> Bytes {
    Bytes::new(rustix::param::page_size() as u64)
}

/// An eventfd. A read gives its count and resets it, and fails at once if that is zero.
pub(crate) fn event_counter() -> io::Result<File> {
    Ok(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into())
}

/// Has the kernel send SIGTERM to the command's process when the calling thread ends.
#[expect(unsafe_code, reason = "only the child can ask for the signal")]
pub(crate) fn end_with_this_thread(command: &mut Command) {
    let parent = process::getpid();
    let ask = move || {
        process::set_parent_process_death_signal(Some(Signal::TERM))?;
        // No signal comes for a parent that has ended already.
        if process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(ask) };
}

/// Runs the command in a UTS namespace in which the machine has this `name`. Without root that
/// takes a user namespace too, in which the user keeps their own ids.
#[expect(unsafe_code, reason = "the namespaces must be entered between fork and exec")]
pub(crate) fn give_host_name(command: &mut Command, name: String) {
    let (user, group) = (process::geteuid(), process::getegid());
    let maps = [
        (c"/proc/self/setgroups", "deny".to_owned()),
        (c"/proc/self/uid_map", format!("{user} {user} 1")),
        (c"/proc/self/gid_map", format!("{group} {group} 1")),
    ];
    let users = if user.is_root() { UnshareFlags::empty() } else { UnshareFlags::NEWUSER };
    let enter = move || {
        // SAFETY: the table of file descriptors is not among what is unshared.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUTS | users) }?;
        for (file, text) in maps.iter().filter(|_| !user.is_root()) {
            let file = rustix::fs::open(*file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(file, text.as_bytes())?;
        }
        Ok(rustix::system::sethostname(name.as_bytes())?)
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(enter) };
}

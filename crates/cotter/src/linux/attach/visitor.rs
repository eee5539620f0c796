//! The command's side of an attach: it starts the host, and waits until it is time to detach.

use std::ffi::CString;
use std::fs::File;
use std::io::Read;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};

use super::boot::Boot;
use super::obstacle::Obstacle;
use super::tracer::{Berth, Tracee, threads_of};
use super::visit::{Invitation, VARIABLE, receive, send};
use crate::linux::descriptors::{self, Role};
use crate::linux::handoff::Settings;
use crate::linux::signal::SignalSet;
use crate::linux::{inherited, sys};

/// The signals that ask for a detach.
const ENDING: SignalSet =
    SignalSet::of(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT]);

/// Attaches to `pid`, and returns once it has been let go or has ended. `report` is the file for that.
pub fn visit(
    pid: u32,
    duration: Option<Duration>,
    settings: impl FnOnce() -> Result<(Settings, Option<File>), String>,
) -> Result<(), String> {
    let refuse = |obstacle: Obstacle| format!("cannot attach to process {pid}: {obstacle}");
    Obstacle::check(pid).map_err(refuse)?;
    let (settings, report) = settings()?;
    // Ending in the middle would leave the process half taken over.
    sys::set_signal_mask(SignalSet::ASYNCHRONOUS);
    let (socket, host_thread) = take_over(pid, settings, report).map_err(refuse)?;
    sys::set_signal_mask(ENDING);
    await_end(socket, duration).map_err(|error| format!("lost process {pid}: {error}"))?;
    // Another attach would find the host still there.
    let deadline = Instant::now() + Duration::from_secs(1);
    while threads_of(pid).contains(&host_thread) && Instant::now() < deadline {
        std::thread::sleep(Duration::from_micros(100));
    }
    Ok(())
}

/// Returns the socket to the host, and the id of its thread.
fn take_over(
    pid: u32,
    settings: Settings,
    report: Option<File>,
) -> Result<(UnixStream, u32), Obstacle> {
    let folder = rustix::fs::open(".", OFlags::PATH, Mode::empty())?;
    let mut files = vec![(Role::Stdout, 1), (Role::Stderr, 2), (Role::Folder, folder.as_raw_fd())];
    let host = rustix::fs::open("/proc/self/exe", OFlags::PATH, Mode::empty())?;
    files.extend(settings.stays.then(|| (Role::Host, host.as_raw_fd())));
    files.extend(report.as_ref().map(|file| (Role::Report, file.as_raw_fd())));

    let mut boot = Boot::begin(pid)?;
    let threads = match boot.stop_others() {
        Ok(threads) => threads,
        Err(obstacle) => {
            boot.abandon(false);
            return Err(obstacle);
        }
    };
    let host_thread = boot.tid();
    let (mut socket, invitation) = match start_host(&mut boot, &threads, &files, settings) {
        Ok(started) => started,
        Err(obstacle) => {
            boot.abandon(true);
            return Err(obstacle);
        }
    };
    drop(boot);
    send(&mut socket, &invitation)?;
    let answer = receive::<Result<Vec<Berth>, String>>(&mut socket);
    let berths = answer.map_err(|_| Obstacle::Ended)?.map_err(|cause| {
        // The host is closing its descriptors, which the process should never see.
        let _ = socket.read(&mut [0]);
        Obstacle::Failed(cause)
    })?;
    threads.iter().zip(berths).try_for_each(|(thread, berth)| thread.redirect(berth))?;
    send(&mut socket, &())?;
    Ok((socket, host_thread))
}

fn start_host(
    boot: &mut Boot,
    threads: &[Tracee],
    files: &[(Role, RawFd)],
    settings: Settings,
) -> Result<(UnixStream, Invitation), Obstacle> {
    let own: Vec<_> = files.iter().map(|it| it.1).collect();
    let (socket, theirs) = boot.load(&own, |socket| {
        let variable = CString::new(format!("{VARIABLE}={socket}")).expect("it has no zero");
        [vec![variable], inherited::get().host_environment()].concat()
    })?;
    let descriptors: Vec<_> =
        files.iter().map(|it| it.0).zip(theirs[1..].iter().copied()).collect();
    boot.enter_folder(theirs[3])?;
    boot.run([theirs[1], theirs[2]])?;
    let auxiliary_vector = std::fs::read(format!("/proc/{}/auxv", threads[0].tid))?;
    let threads = threads.iter().map(Tracee::capture).collect::<Result<_, _>>()?;
    Ok((socket, Invitation { settings, descriptors, auxiliary_vector, threads }))
}

/// The host detaches when the socket has no more to read, and closes it when all is done.
fn await_end(mut socket: UnixStream, duration: Option<Duration>) -> std::io::Result<()> {
    let signals = sys::signal_descriptor(ENDING)?;
    // SAFETY: it has just been made.
    let signals = File::from(unsafe { descriptors::own(signals) });
    let limit = duration
        .map(|it| Timespec::try_from(it).unwrap_or(Timespec { tv_sec: i64::MAX, tv_nsec: 0 }));
    let mut waits =
        [socket.as_fd(), signals.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
    rustix::io::retry_on_intr(|| poll(&mut waits, limit.as_ref()))?;
    // A second Ctrl-C ends the command, and the detach goes on without it.
    let _ = (&signals).read(&mut [0; 1024]);
    sys::set_signal_mask(SignalSet::EMPTY);
    let _ = socket.shutdown(Shutdown::Write);
    socket.read(&mut [0]).map(drop)
}

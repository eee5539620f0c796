//! Letting the program go, and taking it over.

use crate::engine::Seat;
use crate::linux::attach;

/// Lets the program go on natively. It returns at once, and each thread soon stops where its state is
/// exact. The run then ends with [`Exit::Detach`](crate::Exit::Detach), and with all the events of an end.
///
/// The tool's own threads live on, and one of them can [`attach`] again.
///
/// ```
/// # use cotter::Tool;
/// # use std::{thread, time::Duration};
/// # struct Example;
/// # impl Tool for Example {
/// #     type State = ();
/// /// Observes one second in ten.
/// fn program_start(&self) {
///     thread::spawn(|| {
///         thread::sleep(Duration::from_secs(1));
///         cotter::detach();
///         thread::sleep(Duration::from_secs(9));
///         cotter::attach().expect("the process may trace itself");
///     });
/// }
/// # }
/// ```
pub fn detach() {
    attach::detach();
}

/// Whether a [`detach`] is complete, and no [`attach`] has followed.
pub fn is_detached() -> bool {
    Seat::current_process().is_some_and(|process| process.departure.is_complete())
}

/// Why [`attach`] has left the program as it was.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot attach: {0}")]
pub struct CannotAttach(String);

/// Takes the program over again, and starts a new run of the tool, in which counters keep their values.
/// Call it from a thread of the tool's own. It first waits for a [`detach`] that is in progress.
pub fn attach() -> Result<(), CannotAttach> {
    attach::attach_again().map_err(CannotAttach)
}

/// The process that this copy of the tool has been started in, by [`Options::pid`](crate::Options::pid).
pub struct Attachment {
    /// How many threads it has.
    pub threads: usize,
    /// Its auxiliary vector: kinds and values.
    pub auxiliary_vector: Vec<[u64; 2]>,
}

impl Attachment {
    /// Call it before [`run`](crate::run). It returns `None` in the command itself.
    ///
    /// The program's threads are stopped. Until this call, the tool's `main` prints to the command's
    /// output and cannot end the process. From now on, both are the program's.
    pub fn begin() -> Option<Self> {
        let invitation = attach::is_visit().then(attach::invitation)?.as_ref().ok()?;
        let auxiliary_vector = bytemuck::pod_collect_to_vec(&invitation.auxiliary_vector);
        Some(Self { threads: invitation.threads.len(), auxiliary_vector })
    }

    /// Leaves the process as it was, instead of running the tool. The command fails with `cause`.
    pub fn decline(self, cause: impl Into<String>) -> ! {
        attach::decline(cause.into(), &Default::default())
    }
}

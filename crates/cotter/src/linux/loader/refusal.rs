//! Why the engine cannot load a program.

use rustix::io::Errno;

use crate::linux::sys;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{}", sys::describe(*.0))]
    System(Errno),
    #[error("command not found")]
    NotOnPath,
    #[error("is a directory")]
    Directory,
    #[error("is neither an ELF executable nor a script that starts with #!")]
    UnknownFormat,
    #[error("is an ELF file, but not an executable")]
    NotExecutable,
    #[error("is truncated or damaged: its ELF headers cannot be read")]
    BadHeaders,
    #[error("is built for another architecture than x86 (ELF machine {0})")]
    Foreign(u16),
    #[error("its interpreter {path}: {cause}")]
    Interpreter { path: String, cause: Box<Refusal> },

    // The kernel would start these.
    #[error("is truncated or damaged: its segments do not match the file")]
    BadSegments,
    #[error("is an x32 program, and Cotter runs only x86-64 and i386 ones")]
    X32,
    #[error(
        "is a 32-bit program, and this kernel refuses 32-bit system calls (see its option ia32_emulation)"
    )]
    No32BitEntry,
    #[error("is of a format that binfmt_misc hands to another program")]
    Registered,
    #[error("it gains privileges (setuid, setgid or file capabilities)")]
    Privileged,
    #[error("the program traces it")]
    Traced,
    #[error("it can be executed but not read")]
    Unreadable,
}

impl From<Errno> for Refusal {
    fn from(error: Errno) -> Self {
        Self::System(error)
    }
}

impl Refusal {
    /// How `execve` fails, or `None` if it would succeed.
    pub fn errno(&self) -> Option<Errno> {
        use Refusal::*;
        match self {
            System(error) => Some(*error),
            NotOnPath => Some(Errno::NOENT),
            Directory => Some(Errno::ACCESS),
            UnknownFormat | NotExecutable | BadHeaders | Foreign(_) | No32BitEntry => {
                Some(Errno::NOEXEC)
            }
            Interpreter { cause, .. } => cause.errno(),
            BadSegments | X32 | Registered | Privileged | Traced | Unreadable => None,
        }
    }

    pub(super) fn of_interpreter(self, path: &std::ffi::CStr) -> Self {
        let path = path.to_string_lossy().escape_debug().to_string();
        Self::Interpreter { path, cause: Box::new(self) }
    }
}

//! What the kernel says of a process or a thread.

/// The lines of `/proc/PID/status`.
pub struct Status(String);

impl Status {
    pub fn of(task: impl std::fmt::Display) -> Option<Self> {
        let bytes = std::fs::read(format!("/proc/{task}/status")).ok()?;
        Some(Self(String::from_utf8_lossy(&bytes).into()))
    }

    pub fn word(&self, name: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.and_then(|it| it.split_whitespace().next()).unwrap_or_default()
    }

    pub fn number(&self, name: &str) -> u32 {
        self.word(name).parse().unwrap_or(0)
    }

    pub fn has_ended(&self) -> bool {
        ["Z", "X"].contains(&self.word("State"))
    }

    pub fn filters(&self) -> u32 {
        self.number("Seccomp_filters").max(self.number("Seccomp").min(1))
    }
}

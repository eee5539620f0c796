//! Programs with damaged headers, and Pin's command line.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use cotter_testkit::run;

use crate::scratch::{Scratch, program};
use crate::{damage, for_each_seed, judge, pick};

/// The bytes of the file header and the program headers.
fn header_length(elf: &[u8]) -> usize {
    let (start, size, count_at) = if elf[4] == 2 { (64, 56, 56) } else { (52, 32, 44) };
    start + size * usize::from(elf[count_at])
}

#[test]
fn programs() {
    let scratch = Scratch::new();
    let originals = ["counts/exit.S", "programs/ia32.S", "programs/effective_user.c"].map(program);
    for_each_seed(|rng| {
        let mut bytes = rng.choice(&originals).unwrap().clone();
        let length = header_length(&bytes);
        damage::overwrite(rng, &mut bytes[4..length]);
        scratch.install("bad", bytes);
        let native = run(scratch.native("prlimit").args([crate::MEMORY_CAP, "./bad"])).unwrap();
        let tool = pick(rng, &["run", "profile --top 1 -o /dev/null", "coverage -o /dev/null"]);
        judge(&mut scratch.capped(&format!("{tool} ./bad")), |done| match done.status.code() {
            Some(126 | 127) => !done.stderr.is_empty(),
            // The kernel too may find the damage only when it is too late for an error.
            None => {
                native.status.code().is_none()
                    && !done.stderr.contains("Cotter itself")
                    && !done.stderr.contains("the tool")
            }
            Some(_) => done.status == native.status,
        })
    });
}

#[test]
fn pins_command_line() {
    let scratch = Scratch::new();
    let help = scratch.cotter("pin -help").all_output();
    // The others wait, listen, or take over a process.
    let is_harmless =
        |it: &&str| !["-pid", "-appdebug", "-pause"].iter().any(|no| it.starts_with(no));
    let words = help.split([' ', ',', '\n', '[']);
    let switches: Vec<_> =
        words.filter(|it| it.starts_with('-') && it.len() > 1).filter(is_harmless).collect();
    assert!(switches.contains(&"-cc_memory_size"));
    for_each_seed(|rng| {
        let mut command = scratch.capped("pin");
        let range = [(); 2].map(|()| damage::number(rng));
        scratch.install("ranges", format!("{:x} {:x} data\n", range[0], range[1]));
        for _ in 0..rng.u8(1..3) {
            let switch = pick(rng, &switches);
            let [a, b] = [(); 2].map(|()| damage::number(rng));
            command.arg(switch);
            match rng.u8(..8) {
                0 => command.arg(pick(rng, &["", "-", "0x", "-1", "1:", ":", "é", "1e9", "."])),
                1 => command.arg(OsStr::from_bytes(b"\xff\xfe")),
                2 => &mut command,
                _ if switch.contains("range") || switch.contains("restrict") => {
                    command.arg(format!("{:#x}:{}", a.min(b), a.max(b)))
                }
                _ if switch.contains("reserve") => command.arg("ranges"),
                _ => command.arg(a.to_string()),
            };
        }
        let has_error_file = command.get_args().any(|it| it == "-error_file");
        judge(command.args(["--", "./three"]), |done| {
            let is_explained = has_error_file || !done.all_output().is_empty();
            done.status.success() || (done.status.code().is_some() && is_explained)
        })
    });
}

#[test]
fn a_pid_is_not_cut_to_32_bits() {
    // What is left of it is above the kernel's limit, so it names no process either way.
    let done = Scratch::new().cotter("pin -pid 0x17fffffff");
    assert!(done.all_output().contains("-pid takes a process id"), "{done:?}");
}

//! Shell completions and man pages.

use crate::scratch::{Scratch, succeed};

#[test]
fn bash_completes_commands_and_their_options() {
    let scratch = Scratch::new();
    scratch.install("script", succeed(&mut scratch.command("completions bash")).stdout);
    for (before, word, completed) in
        [("", "cach", "cachesim\n"), ("icount", "--rep", "--rep-iterations\n")]
    {
        let script = format!(
            ". ./script; COMP_WORDS=(cotter {before} {word}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _cotter cotter {word} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        assert_eq!(succeed(scratch.native("bash").args(["-c", &script])).stdout_text(), completed);
    }
}

#[test]
fn each_command_has_a_man_page() {
    let scratch = Scratch::new();
    succeed(&mut scratch.command("manpages man1"));
    assert!(scratch.read("man1/cotter.1").contains(r"cotter\-cachesim(1)"));
    assert!(scratch.read("man1/cotter-cachesim.1").contains(r"\-\-branches"));
}

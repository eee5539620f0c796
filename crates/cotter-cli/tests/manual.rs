//! Runs the commands in the `sh` blocks of the README and the manual, a page at a time.
//!
//! Those that build with Cargo take minutes, and run only with `--ignored`.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use cotter_testkit::{
    Source, TIME_LIMIT, in_repository, paths_in, run, run_within, write_executable,
};

/// Stands in for the pid in an example, so that only the test's own processes are taken over.
const PRELUDE: &str = r#"
own_process() {
    sleep 2.5 >/dev/null &
    until [[ $(readlink /proc/$!/exe) == */sleep ]]; do sleep 0.01; done
    pid=$!
}
"#;

/// Open MPI then runs anywhere, and stays on this machine.
const MPI_SETTINGS: [(&str, &str); 7] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_plm", "isolated"),
    ("OMPI_MCA_btl", "self,tcp"),
    ("OMPI_MCA_btl_tcp_if_include", "lo"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
];

fn builds(line: &str) -> bool {
    ["cargo ", "./check", "./release"].iter().any(|it| line.starts_with(it))
}

fn with_own_pid(line: &str) -> String {
    let Some((before, after)) = line.split_once("-pid ") else { return line.into() };
    let rest = after.split_once(' ').unwrap_or_default().1;
    format!("own_process; {before}-pid $pid {rest}")
}

/// What a reader of the page would type. Code after "Put this in `FILE`" goes in that file.
fn steps(page: &Path, with_builds: bool) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let parts: Vec<_> = text.split("```").collect();
    let mut steps = Vec::new();
    for [prose, block] in parts.as_chunks().0 {
        let (language, code) = block.split_once('\n').unwrap();
        if language == "sh" {
            steps.extend(code.lines().filter(|it| with_builds || !builds(it)).map(with_own_pid));
        } else if let Some((_, rest)) = prose.rsplit_once("Put this in `") {
            let file = rest.split('`').next().unwrap();
            steps.push(format!("install -D -m 644 /dev/stdin {file} <<'END'\n{code}END"));
        }
    }
    steps
}

/// Types the steps in `home`, which has `hello.c` and the program `app`, and is first on `PATH`.
fn follow(steps: &[String], home: &Path, limit: Duration, configure: impl Fn(&mut Command)) {
    let app = Source::read("tests/profiling/workload.c").unwrap();
    let app = app.build(env!("CARGO_TARGET_TMPDIR"), &[]).unwrap();
    write_executable(&home.join("app"), fs::read(app).unwrap()).unwrap();
    fs::copy(in_repository("bench/workloads/hello.c"), home.join("hello.c")).unwrap();
    let script = format!("{PRELUDE}set -x\n{}\nwait\necho followed", steps.join("\n"));
    let mut shell = Command::new("bash");
    shell.args(["-euo", "pipefail", "-c", &script]).current_dir(home).envs(MPI_SETTINGS);
    let path = format!("{0}:{0}/bin:{1}", home.display(), env::var("PATH").unwrap());
    configure(shell.env("HOME", home).env("PATH", path));
    let done = run_within(&mut shell, Stdio::null(), limit).unwrap();
    assert!(done.stdout.ends_with(b"followed\n"), "{}", done.stderr);
}

fn pages() -> impl Iterator<Item = std::path::PathBuf> {
    let manual = paths_in(&in_repository("docs")).unwrap().into_iter();
    manual
        .filter(|it| it.extension().is_some_and(|it| it == "md"))
        .chain([in_repository("README.md")])
}

#[test]
fn the_commands_work() {
    let mut count = 0;
    // All of the tutorial depends on its builds.
    for page in pages().filter(|it| !it.ends_with("tutorial.md")) {
        let (home, steps) = (tempfile::tempdir().unwrap(), steps(&page, false));
        std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_cotter"), home.path().join("cotter"))
            .unwrap();
        follow(&steps, home.path(), 4 * TIME_LIMIT, |_| ());
        count += steps.len();
    }
    assert!(count >= 20, "only {count} commands were found");
}

#[test]
fn the_links_lead_somewhere() {
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|it| it.split(')').next());
        for link in links.filter(|it| !it.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{link} in {page:?}");
            let slug =
                |heading: &str| heading.to_lowercase().replace([',', '`'], "").replace(' ', "-");
            let has_anchor = |text: String| {
                text.lines().any(|it| it.split_once("# ").is_some_and(|it| slug(it.1) == anchor))
            };
            assert!(
                anchor.is_empty() || fs::read_to_string(target).is_ok_and(has_anchor),
                "{link} in {page:?}"
            );
        }
    }
}

#[test]
#[ignore = "it builds the last commit twice"]
fn cotter_installs_and_the_tutorial_builds_from_a_git_url() {
    let home = tempfile::tempdir().unwrap();
    let clone = home.path().join("clone");
    let mut git = Command::new("git");
    run(git.arg("clone").arg(in_repository("")).arg(&clone)).unwrap().succeeded().unwrap();
    let steps =
        ["installing", "tutorial"].map(|it| steps(&in_repository(&format!("docs/{it}.md")), true));
    follow(&steps.concat(), home.path(), Duration::from_secs(3600), |shell| {
        shell.env("COTTER_URL", format!("file://{}", clone.display()));
        // Cargo has told this process where its own and rustup's folders are.
        shell.env("CARGO_INSTALL_ROOT", home.path());
    });
}

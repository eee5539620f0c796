//! Each form of report, read by the program that it is for.

use std::os::unix::fs::MetadataExt;

use crate::scratch::{json, succeed};
use crate::{Report, Scratch, WORKLOAD, parsed, row, with_program};

fn converted(format: &str) -> (Scratch, Report) {
    let scratch = with_program("profiling/workload.c", "-O0");
    let report = scratch.profile("profile ./workload");
    scratch.output(&format!("report --format {format} -o view.{format} out"));
    (scratch, report)
}

#[test]
fn text_has_functions_lines_and_callers() {
    let (scratch, report) = converted("text");
    let text = scratch.read("view.text");
    let words = row(&text, |it| it == "sort");
    assert_eq!(
        [0, 2, 4].map(|it| parsed(words[it])),
        [report.own("sort"), report.inclusive("sort"), report.calls("sort")]
    );
    assert_eq!(row(&text, |it| it.ends_with("workload.c:12"))[4], "next_random");
    assert!(text.contains("from main [workload]"), "{text}");
}

#[test]
fn gprof_reads_gmon() {
    let (scratch, report) = converted("gmon");
    let flat = scratch.tool("gprof -b -p workload view.gmon");
    for name in WORKLOAD {
        let (words, recursive) =
            (row(&flat, |it| it == name), report.callers(name).get(name).copied());
        assert_eq!(
            [2, 3].map(|it| parsed(words[it])),
            [report.own(name), report.calls(name) - recursive.unwrap_or(0)]
        );
    }
    assert!(
        scratch.failure("report --format gmon --image none -o x out").contains("no image `none`")
    );
}

#[test]
fn callgrind_annotate_reads_callgrind() {
    let (scratch, report) = converted("callgrind");
    let annotate = |options| {
        scratch.tool(&format!("callgrind_annotate --threshold=100 {options} view.callgrind"))
    };
    let (own, inclusive) = (annotate("--auto=yes"), annotate("--auto=no --inclusive=yes"));
    assert_eq!(parsed(row(&own, |it| it == "TOTALS")[0]), report.total());
    for name in WORKLOAD {
        let count = |text| parsed(row(text, |it| it.ends_with(&format!(".c:{name}")))[0]);
        assert_eq!(
            [count(&own), count(&inclusive)],
            [report.own(name), report.inclusive(name)],
            "{name}"
        );
    }
    assert_eq!(parsed(row(&own, |it| it == "kept;")[0]), 3 * report.calls("swap"));
}

#[test]
fn pprof_reads_pprof() {
    let (scratch, report) = converted("pprof");
    let top = |options: &[&str]| {
        let mut go = scratch.native("go");
        go.env("HOME", env!("CARGO_TARGET_TMPDIR")).env("GOTOOLCHAIN", "local");
        go.args(["tool", "pprof", "-top", "-nodefraction=0"]).args(options).arg("view.pprof");
        succeed(&mut go).stdout_text().into_owned()
    };
    let (instructions, calls) = (top(&[]), top(&["-sample_index=calls"]));
    for name in WORKLOAD {
        let words = row(&instructions, |it| it == name);
        assert_eq!(
            [0, 3].map(|it| parsed(words[it])),
            [report.own(name), report.inclusive(name)],
            "{name}"
        );
        assert_eq!(parsed(row(&calls, |it| it == name)[0]), report.calls(name));
    }
}

/// Uses the page as a person would, and replaces it with what it saw.
const VISIT: &str = r#"<script>
const texts = (query) => [...document.querySelectorAll(query)].map((it) => it.textContent);
const find = (query, text) => [...document.querySelectorAll(query)].find((it) => it.textContent === text);
const seen = { title: document.title, hottest: texts('#functions tr:nth-child(2) td') };
find('th', 'Calls').click();
seen.mostCalled = texts('#functions tr:nth-child(2) td');
find('#flame div', 'sort').click();
seen.zoomed = find('#flame div', 'sort').style.width;
seen.hidden = !find('#flame div', 'generate');
seen.callers = texts('#callers td:last-child');
seen.callees = texts('#callees td');
seen.source = texts('.source td:last-child');
Object.assign(document.getElementById('search'), { value: 'BY_' }).dispatchEvent(new Event('input'));
seen.found = texts('#functions td:last-child').sort();
document.documentElement.textContent = JSON.stringify(seen).replace(/[<>&]/g, '?');
</script>"#;

#[test]
fn a_browser_shows_html() {
    let scratch = with_program("profiling/workload.c", "-O0");
    let name = "<script><!--\"x";
    std::fs::rename(scratch.path("workload"), scratch.path(name)).unwrap();
    let report = scratch.profile(&format!("profile ./{name}"));
    std::fs::write(scratch.path("page.html"), scratch.output("report --format html out") + VISIT)
        .unwrap();
    let is_root = scratch.path("out").metadata().unwrap().uid() == 0;
    let mut browser = scratch.native("chromium");
    let options = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --user-data-dir=browser --dump-dom page.html";
    browser
        .env("HOME", scratch.path(""))
        .args(is_root.then_some("--no-sandbox"))
        .args(options.split_whitespace());
    let page = succeed(&mut browser).stdout_text().into_owned();
    let seen = json(&page[page.find('{').unwrap()..=page.rfind('}').unwrap()]);

    let label = |function| format!("{function} ?script??!--\"x");
    assert_eq!(seen["title"], "?script??!--\"x");
    let most = |count: fn(&Report, &str) -> u64| WORKLOAD.iter().map(|it| count(&report, it)).max();
    assert_eq!(Some(parsed(seen["hottest"][0].as_str().unwrap())), most(Report::own));
    assert_eq!(Some(parsed(seen["mostCalled"][4].as_str().unwrap())), most(Report::calls));
    assert_eq!((&seen["zoomed"], &seen["hidden"]), (&"100%".into(), &true.into()));
    assert_eq!(seen["callers"], serde_json::json!([label("main"), label("sort")]));
    assert_eq!(parsed(seen["callees"][0].as_str().unwrap()), report.inclusive("swap"));
    assert!(seen["source"].as_array().unwrap().contains(&"    sort(items, low);".into()));
    assert_eq!(seen["found"], serde_json::json!([label("by_columns"), label("by_rows")]));
}

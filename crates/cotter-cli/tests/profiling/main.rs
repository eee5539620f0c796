//! The profilers and the commands that read their files, checked against the tools that they stand
//! in for, and read by the real consumers of each format.

#[allow(dead_code, reason = "the other suite uses the rest")]
#[path = "../cli/scratch.rs"]
mod scratch;

mod coverage;
mod files;
mod gprof;
mod oracles;
mod profile;
mod traces;
mod viewers;

use std::collections::BTreeMap;

use cotter_testkit::Source;
use scratch::{Scratch, json, succeed};
use serde_json::Value;

/// The functions of `workload.c` that run.
const WORKLOAD: [&str; 9] = [
    "next_random",
    "generate",
    "factor",
    "product",
    "sum",
    "swap",
    "sort",
    "by_rows",
    "by_columns",
];

/// A folder with a program from `tests/`, named after its source file.
fn with_program(source: &str, flags: &str) -> Scratch {
    let source = Source::read(&format!("tests/{source}")).unwrap();
    let program = source.build(env!("CARGO_TARGET_TMPDIR"), &[flags]).unwrap();
    let scratch = Scratch::new();
    scratch.install(source.name(), std::fs::read(program).unwrap());
    scratch
}

impl Scratch {
    /// The stdout of a `cotter` command that must succeed.
    #[track_caller]
    fn output(&self, words: &str) -> String {
        succeed(&mut self.command(words)).stdout_text().into()
    }

    /// The stdout of another command that must succeed.
    #[track_caller]
    fn tool(&self, line: &str) -> String {
        let (program, words) = line.split_once(' ').unwrap_or((line, ""));
        succeed(self.native(program).args(words.split_whitespace())).stdout_text().into()
    }

    /// The message of a `cotter` command that must fail.
    #[track_caller]
    fn failure(&self, words: &str) -> String {
        let done = self.cotter(words);
        assert!(matches!(done.status.code(), Some(1 | 125)), "{done:?}");
        scratch::only_line(&done.stderr).into()
    }

    #[track_caller]
    fn report(&self, files: &str) -> Report {
        Report(json(&self.output(&format!("report --format json {files}"))))
    }

    /// Runs a profiler, given with its options and program.
    #[track_caller]
    fn profile(&self, words: &str) -> Report {
        self.output(&words.replacen(' ', " -o out ", 1));
        self.report("out")
    }
}

/// A report in JSON.
struct Report(Value);

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

impl Report {
    fn table(&self, name: &str) -> &[Value] {
        self.0[name].as_array().unwrap()
    }

    fn total(&self) -> u64 {
        number(&self.0["totals"][0])
    }

    fn find(&self, name: &str) -> Option<&Value> {
        self.table("functions").iter().find(|it| it["name"] == name)
    }

    #[track_caller]
    fn function(&self, name: &str) -> &Value {
        self.find(name).unwrap_or_else(|| panic!("{name} is missing"))
    }

    fn own(&self, name: &str) -> u64 {
        number(&self.function(name)["self"][0])
    }

    fn inclusive(&self, name: &str) -> u64 {
        number(&self.function(name)["inclusive"][0])
    }

    fn calls(&self, name: &str) -> u64 {
        number(&self.function(name)["calls"])
    }

    fn callers(&self, name: &str) -> BTreeMap<&str, u64> {
        let name_of =
            |index: &Value| self.0["functions"][index.as_u64()? as usize]["name"].as_str();
        let mut callers = BTreeMap::new();
        for call in self.table("calls").iter().filter(|it| name_of(&it["callee"]) == Some(name)) {
            *callers.entry(name_of(&call["caller"]).unwrap_or("")).or_default() +=
                number(&call["count"]);
        }
        callers
    }

    /// The costs by place come from counters, and those by context from following the stack.
    #[track_caller]
    fn assert_contexts_match_places(&self) {
        for (index, function) in self.table("functions").iter().enumerate() {
            let contexts = self.table("contexts").iter().filter(|it| it["function"] == index);
            for (event, own) in function["self"].as_array().unwrap().iter().enumerate() {
                let sum: u64 = contexts.clone().map(|it| number(&it["costs"][event])).sum();
                assert_eq!(sum, number(own), "event {event} of {}", function["name"]);
            }
        }
    }
}

/// The words of the first line that has a word for which `is_it` holds.
#[track_caller]
fn row(text: &str, is_it: impl Fn(&str) -> bool) -> Vec<&str> {
    let mut rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.find(|words| words.iter().any(|it| is_it(it)))
        .unwrap_or_else(|| panic!("no such row in {text}"))
}

/// A count that may have commas, or decimals that are zero.
#[track_caller]
fn parsed(word: &str) -> u64 {
    word.replace(',', "").trim_end_matches(".00").parse().unwrap_or_else(|_| panic!("{word}"))
}

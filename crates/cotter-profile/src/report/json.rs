//! The whole profile as JSON, with its sums. The HTML page reads this too.

use std::io::{self, Write};

use serde::Serialize;

use super::View;
use crate::{Context, Costs, Image, Line};

const VERSION: u32 = 1;

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    symbol: &'a str,
    image: u32,
    address: u64,
    line: Option<Line>,
    calls: u64,
    #[serde(rename = "self")]
    own: &'a Costs,
    inclusive: &'a Costs,
}

#[derive(Serialize)]
struct Place<'a> {
    function: u32,
    line: Option<Line>,
    costs: &'a Costs,
}

#[derive(Serialize)]
struct Call<'a> {
    caller: Option<u32>,
    line: Option<Line>,
    callee: u32,
    count: u64,
    costs: &'a Costs,
}

#[derive(Serialize)]
pub struct Document<'a> {
    version: u32,
    events: &'a [String],
    settings: &'a str,
    processes: u64,
    totals: &'a Costs,
    images: &'a [Image],
    files: &'a [String],
    functions: Vec<Function<'a>>,
    places: Vec<Place<'a>>,
    calls: Vec<Call<'a>>,
    contexts: &'a [Context],
}

pub fn document<'a>(view: &'a View) -> Document<'a> {
    let profile = view.profile;
    let functions = (0..).zip(&profile.functions).zip(&view.functions);
    let functions = functions.map(|((index, it), sums)| Function {
        name: view.name(index),
        symbol: &it.name,
        image: it.image,
        address: it.address,
        line: it.line,
        calls: sums.calls,
        own: &sums.own,
        inclusive: &sums.inclusive,
    });
    let places = profile.places.iter();
    let calls = profile.calls.iter().map(|it| Call {
        caller: it.from.map(|from| from.function),
        line: it.from.and_then(|from| from.line),
        callee: it.to,
        count: it.count,
        costs: &it.costs,
    });
    Document {
        version: VERSION,
        events: &profile.events,
        settings: &profile.settings,
        processes: profile.processes,
        totals: &view.totals,
        images: &profile.images,
        files: &profile.files,
        functions: functions.collect(),
        places: places
            .map(|(it, costs)| Place { function: it.function, line: it.line, costs })
            .collect(),
        calls: calls.collect(),
        contexts: &profile.contexts,
    }
}

pub fn write(view: &View, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut *out, &document(view))?;
    writeln!(out)
}

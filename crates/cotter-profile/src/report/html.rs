//! One page that needs no network.

use std::fs;
use std::io::{self, Write};

use serde::Serialize;

use super::{COLD, View, json};

const LARGEST_SOURCE: u64 = 16 << 20;

#[derive(Serialize)]
struct Page<'a> {
    #[serde(flatten)]
    profile: json::Document<'a>,
    event: usize,
    cold: &'static str,
    sources: Vec<Option<String>>,
}

/// A relative path belongs to a folder that the debug information does not name.
fn source(path: &str) -> Option<String> {
    let metadata = fs::metadata(path).ok().filter(|_| path.starts_with('/'))?;
    let is_usable = metadata.is_file() && (1..=LARGEST_SOURCE).contains(&metadata.len());
    Some(String::from_utf8_lossy(&is_usable.then(|| fs::read(path))?.ok()?).into_owned())
}

pub fn write(view: &View, out: &mut impl Write) -> io::Result<()> {
    let sources = view.profile.files.iter().map(|path| source(path)).collect();
    let page = Page { profile: json::document(view), event: view.event, cold: COLD, sources };
    // Only `<` can end a script element, and in JSON it occurs only within strings.
    let data = serde_json::to_string(&page)?.replace('<', "\\u003c");
    out.write_all(include_bytes!("page.html"))?;
    writeln!(out, "<script type=\"application/json\" id=\"data\">{data}</script>")?;
    writeln!(out, "<script>\n{}</script>", include_str!("page.js"))
}

//! pprof's `profile.proto`: one sample for each calling context. Ids count from 1.

use std::io::{self, BufWriter, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;

use super::{COLD, View};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(uint64, tag = "14")]
    default_sample_type: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "5")]
    filename: u64,
    #[prost(uint64, tag = "6")]
    build_id: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(uint64, tag = "2")]
    line: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "3")]
    system_name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
    #[prost(uint64, tag = "5")]
    start_line: u64,
}

impl Profile {
    fn string(&mut self, text: &str) -> u64 {
        self.string_table.push(text.into());
        self.string_table.len() as u64 - 1
    }

    /// Adds a function, and a location with the same id.
    fn add_function(&mut self, names: [&str; 3], mapping_id: u64, line: u64) {
        let id = self.function.len() as u64 + 1;
        let [name, system_name, filename] = names.map(|it| self.string(it));
        self.function.push(Function { id, name, system_name, filename, start_line: line });
        self.location.push(Location { id, mapping_id, line: vec![Line { function_id: id, line }] });
    }
}

pub fn write(view: &View, out: &mut impl Write) -> io::Result<()> {
    let profile = view.profile;
    let mut proto = Profile::default();
    let [_, unit] = ["", "count"].map(|it| proto.string(it));
    for event in profile.events.iter().map(String::as_str).chain(["calls"]) {
        let name = proto.string(event);
        proto.sample_type.push(ValueType { name, unit });
    }
    proto.default_sample_type = proto.sample_type[view.event].name;
    for (id, image) in (1..).zip(&profile.images) {
        let [filename, build_id] = [&image.path, &image.build_id].map(|it| proto.string(it));
        proto.mapping.push(Mapping { id, filename, build_id, has_functions: true });
    }
    // The first mapping is taken for the program's.
    proto.mapping.sort_by_key(|it| !profile.images[it.id as usize - 1].is_program);
    proto.add_function([COLD, COLD, ""], 0, 0);
    for (index, it) in (0..).zip(&profile.functions) {
        let file = it.line.map_or("", |line| &profile.files[line.file as usize]);
        let line = it.line.map_or(0, |line| line.number.into());
        proto.add_function([view.name(index), &it.name, file], u64::from(it.image) + 1, line);
    }
    let mut compressed =
        BufWriter::with_capacity(1 << 16, GzEncoder::new(out, Compression::fast()));
    compressed.write_all(&proto.encode_to_vec())?;
    // Each sample repeats its whole stack, so they go out one by one. Messages in a row are one message.
    for context in &profile.contexts {
        let chain = profile.chain(context).map(|it| it.function.map_or(1, |it| u64::from(it) + 2));
        let value = [&context.costs[..], &[context.calls]].concat();
        let sample = vec![Sample { location_id: chain.collect(), value }];
        compressed.write_all(&Profile { sample, ..Profile::default() }.encode_to_vec())?;
    }
    compressed.into_inner().map_err(io::IntoInnerError::into_error)?.try_finish()
}

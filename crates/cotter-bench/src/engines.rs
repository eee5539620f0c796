//! The engines that this machine can time.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

/// The routines of the `shapes` example. They are slow on some workloads, so they run only if named.
const SHAPES: [&str; 5] = ["ins", "bbl", "map", "branch", "cache"];

#[derive(Debug)]
pub struct Engine {
    pub name: &'static str,
    /// The words that go before a workload's.
    pub prefix: Vec<OsString>,
    pub is_cotter: bool,
}

impl Engine {
    fn new(name: &'static str, program: &Path, options: &[&str]) -> Self {
        let prefix = [program.into()].into_iter().chain(options.iter().map(OsString::from));
        let is_cotter = matches!(name, "run" | "icount" | "probe") || SHAPES.contains(&name);
        Self { name, prefix: prefix.collect(), is_cotter }
    }

    /// Whether it is one of the examples.
    pub fn is_example(&self) -> bool {
        SHAPES.contains(&self.name) || self.name == "probe"
    }
}

pub fn present(cotter: &Path, dynamorio: Option<&Path>) -> io::Result<Vec<Engine>> {
    let mut engines =
        Vec::from(["run", "icount"].map(|tool| Engine::new(tool, cotter, &[tool, "--"])));
    let shapes = cotter.with_file_name("examples/shapes");
    engines.extend(SHAPES.map(|shape| Engine::new(shape, &shapes, &["--shape", shape, "--"])));
    let counter = cotter.with_file_name("examples/probe_count");
    engines.push(Engine::new("probe", &counter, &["--routine", "probed_call", "--"]));
    if let Ok(valgrind) = which::which("valgrind") {
        let options = ["-q", "--tool=none", "--trace-children=yes"];
        engines.push(Engine::new("valgrind", &valgrind, &options));
    }
    // QEMU does not follow exec, so a workload's children run natively.
    engines.extend(which::which("qemu-x86_64").map(|qemu| Engine::new("qemu", &qemu, &[])));
    if let Some(folder) = dynamorio {
        engines.extend(dynamorio_in(&std::path::absolute(folder)?)?);
    }
    Ok(engines)
}

pub fn select(mut engines: Vec<Engine>, names: &[String]) -> io::Result<Vec<Engine>> {
    engines.retain(|engine| !names.is_empty() || !engine.is_example());
    crate::suite::choose(engines, names, "engine", |engine| engine.name)
}

/// DynamoRIO alone, and with its block-counting sample if that has been built.
fn dynamorio_in(folder: &Path) -> io::Result<Vec<Engine>> {
    let launcher = folder.join("bin64/drrun");
    if !launcher.exists() {
        return Err(io::Error::other(format!("cannot find {}", launcher.display())));
    }
    let mut engines = vec![Engine::new("dynamorio", &launcher, &["--"])];
    if let Some(sample) = block_counter_in(folder) {
        let mut engine = Engine::new("bbcount", &launcher, &["-c"]);
        engine.prefix.extend([sample.into(), "--".into()]);
        engines.push(engine);
    }
    Ok(engines)
}

/// A release and a build folder keep their samples in different places.
fn block_counter_in(folder: &Path) -> Option<PathBuf> {
    let places = ["samples/bin64", "api/bin"].map(|place| folder.join(place).join("libbbcount.so"));
    places.into_iter().find(|path| path.exists())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn dynamorio_offers_what_its_folder_holds() {
        let folder = tempfile::tempdir().unwrap();
        let create = |name: &str| {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, "").unwrap();
            path.into_os_string()
        };
        assert!(dynamorio_in(folder.path()).is_err());
        let launcher = create("bin64/drrun");
        assert_eq!(dynamorio_in(folder.path()).unwrap().len(), 1);
        let sample = create("api/bin/libbbcount.so");
        let engines = dynamorio_in(folder.path()).unwrap();
        assert_eq!(engines[1].prefix, [launcher, "-c".into(), sample, "--".into()]);
        assert!(!engines[1].is_cotter);
    }

    #[test]
    fn an_absent_engine_cannot_be_chosen() {
        let choose =
            |name: &str| select(present(Path::new("cotter"), None).unwrap(), &[name.into()]);
        assert!(choose("dynamorio").is_err());
        let engines = choose("icount").unwrap();
        assert_eq!(engines[0].prefix, ["cotter", "icount", "--"]);
        assert!(engines.len() == 1 && engines[0].is_cotter);
    }

    #[test]
    fn a_shape_runs_only_if_named() {
        let choose = |names| select(present(Path::new("/a/cotter"), None).unwrap(), names).unwrap();
        assert!(!choose(&[]).iter().any(Engine::is_example));
        let names = ["map".into()];
        assert_eq!(choose(&names)[0].prefix, ["/a/examples/shapes", "--shape", "map", "--"]);
    }
}

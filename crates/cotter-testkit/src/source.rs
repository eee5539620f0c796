//! Guest programs, whose comment lines of the form `// name: value` steer their build.

use crate::{cached_folder, in_repository, paths_in, run};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

/// The source file of a guest program, in C, C++ or assembly.
#[derive(Clone, Debug)]
pub struct Source {
    path: PathBuf,
    text: String,
    /// Whether it is built with `-m32`.
    is_32_bit: bool,
}

impl Source {
    /// Reads a source file, given its path in the repository.
    pub fn read(path: &str) -> io::Result<Self> {
        Self::at(in_repository(path))
    }

    /// Reads every source file in a folder of the repository.
    pub fn all_in(folder: &str) -> io::Result<Vec<Self>> {
        let paths = paths_in(&in_repository(folder))?.into_iter();
        paths.filter(|path| has_extension(path, &["c", "cc", "S"])).map(Self::at).collect()
    }

    /// The programs of `tests/guests`, once for each architecture that they allow.
    pub fn guests() -> io::Result<Vec<Self>> {
        let forms = |source: Self| {
            let allowed = [("x86-64", false), ("i386", true)]
                .into_iter()
                .filter(|it| source.directive("only").is_none_or(|only| only == it.0));
            allowed.map(|(_, is_32_bit)| Self { is_32_bit, ..source.clone() }).collect::<Vec<_>>()
        };
        Ok(Self::all_in("tests/guests")?.into_iter().flat_map(forms).collect())
    }

    fn at(path: PathBuf) -> io::Result<Self> {
        Ok(Self { text: fs::read_to_string(&path)?, path, is_32_bit: false })
    }

    /// Its name, after `i386::` if it is built for that.
    pub fn title(&self) -> String {
        format!("{}{}", if self.is_32_bit { "i386::" } else { "" }, self.name())
    }

    /// The file's name without its extension.
    pub fn name(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// The value of each `// name: value` line.
    pub fn directives(&self, name: &str) -> impl Iterator<Item = &str> {
        let prefix = format!("// {name}:");
        self.text.lines().filter_map(move |line| line.strip_prefix(&prefix)).map(str::trim)
    }

    /// The value of the first `// name: value` line.
    pub fn directive(&self, name: &str) -> Option<&str> {
        self.directives(name).next()
    }

    /// Returns the program's path under `cache`, compiling it unless it is already there.
    pub fn build(&self, cache: impl AsRef<Path>, extra_flags: &[&str]) -> io::Result<PathBuf> {
        let mut inputs = vec![self.text.clone()];
        for sibling in paths_in(self.path.parent().unwrap_or(Path::new(".")))? {
            if has_extension(&sibling, &["h", "inc"]) {
                inputs.push(fs::read_to_string(sibling)?);
            }
        }
        let key = (&self.path, inputs, extra_flags, self.is_32_bit);
        let folder = cached_folder(&cache.as_ref().join("guests"), key, |folder| {
            self.compile_libraries(folder)?;
            self.compile_program(folder, extra_flags)
        })?;
        Ok(folder.join(self.name()))
    }

    fn compile_libraries(&self, folder: &Path) -> io::Result<()> {
        for library in self.directives("library") {
            let (name, flags) = library.split_once(' ').unwrap_or((library, ""));
            fs::create_dir_all(folder.join("lib"))?;
            self.compile(
                folder,
                &format!("-O2 -shared -fPIC -DLIBRARY -o lib/lib{name}.so {flags}"),
            )?;
        }
        Ok(())
    }

    fn compile_program(&self, folder: &Path, extra_flags: &[&str]) -> io::Result<()> {
        let assembly = has_extension(&self.path, &["S"]);
        let default = if assembly { "-nostdlib -static" } else { "-O2 -pthread" };
        let flags = self.directive("build").unwrap_or(default);
        self.compile(folder, &format!("-o {} {flags} {}", self.name(), extra_flags.join(" ")))
    }

    fn compile(&self, folder: &Path, flags: &str) -> io::Result<()> {
        let default = if has_extension(&self.path, &["cc"]) { "g++" } else { "gcc" };
        let mut compiler = Command::new(self.directive("compiler").unwrap_or(default));
        compiler.current_dir(folder).arg(&self.path).args(flags.split_whitespace());
        run(compiler.args(self.is_32_bit.then_some("-m32")))?.succeeded().map(drop)
    }
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|found| extensions.iter().any(|wanted| found == *wanted))
}

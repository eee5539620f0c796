//! The scratch copy of the workloads, whose generated files are made on demand.

use crate::suite::Recipes;
use cotter_testkit::{Finished, cached_folder, paths_in, run_within};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, io};

const RECIPE_LIMIT: Duration = Duration::from_secs(300);

pub struct Folder<'a> {
    path: PathBuf,
    recipes: &'a Recipes,
}

impl<'a> Folder<'a> {
    pub fn new(sources: &Path, cache: &Path, recipes: &'a Recipes) -> io::Result<Self> {
        let mut files = Vec::new();
        for path in paths_in(sources)? {
            files.push((path.file_name().unwrap_or_default().to_owned(), fs::read(&path)?));
        }
        let path = cached_folder(cache, (&files, recipes), |folder| {
            files.iter().try_for_each(|(name, bytes)| fs::write(folder.join(name), bytes))
        })?;
        Ok(Self { path, recipes })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the files that a command names, and returns it with its program's full path, since
    /// QEMU does not search `PATH`.
    pub fn prepare(&self, words: &[String]) -> io::Result<Vec<OsString>> {
        for (file, recipe) in self.recipes {
            let name = file.trim_end_matches(".class");
            if words
                .iter()
                .any(|word| word.trim_start_matches("./").split('/').next() == Some(name))
            {
                self.make(file, recipe)?;
            }
        }
        let program = which::which_in(&words[0], std::env::var_os("PATH"), &self.path)
            .map_err(|_| io::Error::other(format!("{} is not installed", words[0])))?;
        Ok([program.into()].into_iter().chain(words[1..].iter().map(OsString::from)).collect())
    }

    fn make(&self, file: &str, recipe: &str) -> io::Result<()> {
        // The file's presence would not do: a recipe that fails may leave part of it.
        let stamp = self.path.join(format!("{file}.made"));
        if stamp.exists() {
            return Ok(());
        }
        let _ = fs::remove_file(self.path.join(file));
        let mut shell = Command::new("sh");
        shell.args(["-c", recipe]).current_dir(&self.path);
        run_within(&mut shell, Stdio::null(), RECIPE_LIMIT)
            .and_then(Finished::succeeded)
            .map_err(|error| io::Error::other(format!("cannot make {file}: {error}")))?;
        fs::write(stamp, "")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_folder(test: impl FnOnce(&Folder)) {
        let (sources, cache) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        fs::write(sources.path().join("source"), "text").unwrap();
        let recipes = [("A.class", "cat source | tee A.class >> log"), ("bad", "touch bad; false")];
        let recipes = recipes.map(|(file, recipe)| (file.into(), recipe.into())).into();
        test(&Folder::new(sources.path(), cache.path(), &recipes).unwrap());
    }

    #[test]
    fn a_file_is_made_once_and_only_when_needed() {
        with_folder(|folder| {
            for _ in 0..2 {
                let words = folder.prepare(&["cat".into(), "A".into()]).unwrap();
                assert!(Path::new(&words[0]).is_absolute() && words[1] == "A");
            }
            assert_eq!(fs::read_to_string(folder.path().join("log")).unwrap(), "text");
            assert!(!folder.path().join("bad").exists());
        });
    }

    #[test]
    fn what_is_missing_is_named() {
        with_folder(|folder| {
            let reason = |word: &str| folder.prepare(&[word.into()]).unwrap_err().to_string();
            assert_eq!(reason("no-such-program"), "no-such-program is not installed");
            for _ in 0..2 {
                assert!(reason("./bad").starts_with("cannot make bad"));
            }
        });
    }
}

//! Folders of build products, named by a hash of their inputs.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Returns the folder in `cache` that belongs to `inputs`, calling `fill` if there is none yet.
///
/// The folder appears whole or not at all, so that several processes can share the cache.
pub fn cached_folder(
    cache: &Path,
    inputs: impl Hash,
    fill: impl FnOnce(&Path) -> io::Result<()>,
) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    inputs.hash(&mut hasher);
    let folder = cache.join(format!("{:016x}", hasher.finish()));
    if folder.exists() {
        return Ok(folder);
    }
    fs::create_dir_all(cache)?;
    let staging = tempfile::tempdir_in(cache)?;
    fill(staging.path())?;
    match fs::rename(staging.path(), &folder) {
        Err(error) if !folder.exists() => Err(error),
        _ => Ok(folder),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_successful_fill_with_the_same_inputs_is_reused() {
        let cache = tempfile::tempdir().unwrap();
        let fail = |_: &Path| Err(io::Error::other("failed"));
        assert!(cached_folder(cache.path(), 1, fail).is_err());
        let first = cached_folder(cache.path(), 1, |to| fs::write(to.join("file"), "")).unwrap();
        assert!(first.join("file").exists());
        assert_eq!(cached_folder(cache.path(), 1, fail).unwrap(), first);
        assert!(cached_folder(cache.path(), 2, fail).is_err());
    }
}

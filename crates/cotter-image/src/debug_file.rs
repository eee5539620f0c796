//! The search for a separate debug file, in the places where GDB looks.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use object::Object;

use crate::Image;

impl Image {
    /// The separate file with this image's symbols and lines, found by build id or debug link.
    pub fn debug_file(&self) -> Option<&Image> {
        let find = || self.find_by_build_id().or_else(|| self.find_by_debug_link());
        self.lazy.debug_file.get_or_init(|| Some(find()?.with_bias(self.bias()))).as_ref()
    }

    fn find_by_build_id(&self) -> Option<Image> {
        let (first, rest) = self.build_id()?.split_first()?;
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        let path = self.debug_folder.join(format!(".build-id/{first:02x}/{rest}.debug"));
        Image::open(path).ok().filter(|found| found.build_id() == self.build_id())
    }

    fn find_by_debug_link(&self) -> Option<Image> {
        let (name, checksum) = object::File::parse(self.data()).ok()?.gnu_debuglink().ok()??;
        let name = Path::new(OsStr::from_bytes(name)).file_name()?;
        let path = self.path().canonicalize().ok()?;
        let folder = path.parent()?;
        let mirror = self.debug_folder.join(folder.strip_prefix("/").ok()?);
        [folder, &folder.join(".debug"), &mirror]
            .into_iter()
            .filter_map(|folder| Image::open(folder.join(name)).ok())
            .find(|found| crc32fast::hash(found.data()) == checksum)
    }
}

//! The instance's own `/run`: a directory in memory, through whose files its processes tell each
//! other things. The guest cannot name it, and it ends with the instance.

use sedge_pal::file::directory::Name;
use sedge_pal::file::path::{self, OpenHow};

use super::prelude::*;

const OWN: u32 = 0o600;

#[derive(Serialize, Deserialize)]
pub(crate) struct RunDir(pub HostFd);

impl RunDir {
    fn entry<'a>(&'a self, name: &'a [u8]) -> Name<'a> {
        Name { directory: &self.0, name }
    }

    /// Opens `name`, which exists.
    pub fn open(&self, name: &[u8], flags: i32) -> Result<HostFd> {
        let how = OpenHow { resolve: libc::RESOLVE_BENEATH, ..OpenHow::new(flags) };
        path::open_own_at(&self.0, name, how)
    }

    /// Opens `name` for reading and writing, and makes it if need be as a file of this `S_IF*` type.
    pub fn open_or_make(&self, name: &[u8], file_type: u32) -> Result<HostFd> {
        self.open_or_make_as(name, file_type, libc::O_RDWR)
    }

    pub fn open_or_make_as(&self, name: &[u8], file_type: u32, flags: i32) -> Result<HostFd> {
        match self.open(name, flags) {
            Err(ENOENT | EACCES) => {}
            result => return result,
        }
        match self.entry(name).make_node(file_type | OWN, 0) {
            // The guest's umask is the host's, and must not lock Sedge out.
            Ok(()) | Err(EEXIST) => self.open(name, libc::O_PATH)?.set_mode(OWN)?,
            Err(error) => return Err(error),
        }
        self.open(name, flags)
    }

    /// Opens a regular file for reading and writing with `O_CREAT` and `flags`.
    pub fn create(&self, name: &[u8], flags: i32) -> Result<HostFd> {
        let how = OpenHow::new(libc::O_RDWR | libc::O_CREAT | flags);
        let how = OpenHow { mode: OWN.into(), resolve: libc::RESOLVE_BENEATH, ..how };
        let file = match path::open_own_at(&self.0, name, how) {
            // Its maker has yet to undo the umask.
            Err(EACCES) => return self.open_or_make(name, libc::S_IFREG),
            file => file?,
        };
        if file.stat()?.mode & OWN != OWN {
            file.set_mode(OWN)?;
        }
        Ok(file)
    }

    /// Readers see no mixture as long as all who write `name` at once write the same bytes.
    pub fn write(&self, name: &[u8], bytes: &[u8]) -> Result<()> {
        let file = self.open_or_make(name, libc::S_IFREG)?;
        file.write_all(bytes)?;
        file.set_len(bytes.len() as i64)
    }

    pub fn read(&self, name: &[u8]) -> Result<Vec<u8>> {
        self.open(name, libc::O_RDONLY)?.read_all()
    }

    /// A file that is not there is as good as removed.
    pub fn remove(&self, name: &[u8]) {
        let _ = self.entry(name).remove(false);
    }
}

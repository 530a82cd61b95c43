//! A thread's fd table and working directory, which it shares as `clone` and `unshare` say.

use super::clone_args::CloneFlags;
use super::counted::Counted;
use super::task::{Tables, Task};
use crate::base::prelude::*;
use crate::base::registry::Table;
use crate::base::state::State;
use crate::vfs::{FdTable, FsContext};

impl Task {
    #[inline]
    pub fn fd_table(&self) -> &'static Counted<FdTable> {
        self.tables.get().files
    }

    #[inline]
    pub fn fs_context(&self) -> &'static Counted<FsContext> {
        self.tables.get().directory
    }

    fn copy_files(&self) -> &'static Counted<FdTable> {
        let copy = self.process.spare_files.take();
        copy.fill(self.fd_table().list());
        copy
    }

    fn copy_directory(&self) -> &'static Counted<FsContext> {
        let copy = self.process.spare_directories.take();
        copy.fill(self.fs_context().checkpoint());
        copy
    }

    /// Those of a new thread.
    pub(super) fn tables_for(&self, flags: CloneFlags) -> Tables {
        let Tables { files, directory } = self.tables.get();
        Tables {
            files: match flags.contains(CloneFlags::CLONE_FILES) {
                true => files.share(),
                false => self.copy_files(),
            },
            directory: match flags.contains(CloneFlags::CLONE_FS) {
                true => directory.share(),
                false => self.copy_directory(),
            },
        }
    }

    fn release_files(&self, files: &'static Counted<FdTable>) {
        self.process.spare_files.release(files, |files| {
            self.subsystems().for_each(|it| it.table_abandoned(self, files.labels()));
            for file in files.drain().into_iter().filter_map(Arc::into_inner) {
                let _ = file.operations().flush(self, &file);
            }
        });
    }

    fn release_directory(&self, directory: &'static Counted<FsContext>) {
        self.process.spare_directories.release(directory, |directory| {
            self.subsystems().for_each(|it| it.table_abandoned(self, directory.labels()));
            directory.fill([None, None]);
        });
    }

    /// For a thread that ends, or never started.
    pub(super) fn release_tables(&self, Tables { files, directory }: Tables) {
        self.release_files(files);
        self.release_directory(directory);
    }

    /// Whether another process has the table too.
    pub fn shares_with_processes(&self, table: Table) -> bool {
        self.registry().share(&self.member(), table) != 0
    }

    pub fn unshare_files(&self) {
        let old = self.tables.get();
        if old.files.users() > 1 || self.shares_with_processes(Table::Files) {
            self.set_tables(Tables { files: self.copy_files(), ..old });
            self.release_files(old.files);
        }
    }

    pub fn unshare_directory(&self) -> Result<()> {
        let old = self.tables.get();
        if old.directory.users() > 1 {
            pal::thread::unshare_fs()?;
        } else if !self.shares_with_processes(Table::Fs) {
            return Ok(());
        }
        self.set_tables(Tables { directory: self.copy_directory(), ..old });
        self.release_directory(old.directory);
        Ok(())
    }
}

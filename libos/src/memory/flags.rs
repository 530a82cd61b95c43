//! The flag words of the memory calls.

flags! {
    Protection: u32, zero = "PROT_NONE" {
        PROT_READ, PROT_WRITE, PROT_EXEC, PROT_SEM = 8, PROT_GROWSDOWN, PROT_GROWSUP,
    }
}

impl Protection {
    pub const READ_WRITE: Self = Self::PROT_READ.union(Self::PROT_WRITE);
    pub const READ_EXECUTE: Self = Self::PROT_READ.union(Self::PROT_EXEC);

    /// Just read, write and execute.
    pub fn access(self) -> Self {
        self & (Self::READ_WRITE | Self::PROT_EXEC)
    }
}

constants! { MapType: u32 { MAP_FILE, MAP_SHARED, MAP_PRIVATE, MAP_SHARED_VALIDATE, MAP_DROPPABLE = 8 } }

flags! {
    MapFlags: u32, with MapType = 0xf {
        MAP_FIXED, MAP_ANONYMOUS, MAP_32BIT, MAP_ABOVE4G = 0x80, MAP_GROWSDOWN, MAP_DENYWRITE,
        MAP_EXECUTABLE, MAP_LOCKED, MAP_NORESERVE, MAP_POPULATE, MAP_NONBLOCK, MAP_STACK,
        MAP_HUGETLB, MAP_SYNC, MAP_FIXED_NOREPLACE, MAP_HUGE_1GB, MAP_HUGE_2MB,
    }
}

impl MapFlags {
    pub const PRIVATE: Self = Self(MapType::MAP_PRIVATE.0);
    pub const SHARED: Self = Self(MapType::MAP_SHARED.0);

    pub fn map_type(self) -> MapType {
        MapType(self.0 & 0xf)
    }

    pub fn is_shared(self) -> bool {
        matches!(self.map_type(), MapType::MAP_SHARED | MapType::MAP_SHARED_VALIDATE)
    }
}

flags! { RemapFlags: u32 { MREMAP_MAYMOVE, MREMAP_FIXED, MREMAP_DONTUNMAP } }

flags! { SyncFlags: u32 { MS_ASYNC, MS_INVALIDATE, MS_SYNC } }

constants! {
    Advice: i32 {
        MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTNEED, MADV_FREE,
        MADV_REMOVE, MADV_DONTFORK, MADV_DOFORK, MADV_MERGEABLE, MADV_UNMERGEABLE, MADV_HUGEPAGE,
        MADV_NOHUGEPAGE, MADV_DONTDUMP, MADV_DODUMP, MADV_WIPEONFORK, MADV_KEEPONFORK, MADV_COLD,
        MADV_PAGEOUT, MADV_POPULATE_READ, MADV_POPULATE_WRITE, MADV_DONTNEED_LOCKED,
        MADV_COLLAPSE = 25, MADV_HWPOISON, MADV_SOFT_OFFLINE = 101, MADV_GUARD_INSTALL = 102,
        MADV_GUARD_REMOVE = 103,
    }
}

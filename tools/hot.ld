/* Gathers the code that every fork and execve runs. The host maps Sedge's text 64 KiB a fault,
   and copies what is mapped at each fork, so every scattered function costs time. */
SECTIONS {
  .text.hot : {
    *(.text.sedge_* .text.*sedge_pal* .text.*4talc* .text.*talc..* .text.*__rust_*alloc*)
    *(.text.*postcard* .text.*serde_core*sedge_libos* .text.*sedge_libos*serde_core*)
    *(.text._ZN10serde_core* .text.*sedge_libos10checkpoint* .text.*sedge_libos5start*)
    *(.text.*sedge_libos..task..* .text.*sedge_libos8registry* .text.*sedge_libos2fd*)
    *(.text.*rangemap* .text.*collections5btree* .text.*collections..btree* .text.*7raw_vec*)
    *(.text.*from_utf8* .text.*smallvec* .text.*once_cell* .text.*sedge_libos6signal*)
    *(.text.*sedge_libos7process* .text.*sedge_libos6memory* .text.*sedge_libos5patch*)
    *(.text.*sedge_libos6loader* .text.*sedge_libos3vfs* .text.*FnOnce9call_once*)
    *(.text.*sedge_libos*)
  }
} INSERT AFTER .text;

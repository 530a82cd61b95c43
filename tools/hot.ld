/* Gathers the code that a guest's process commonly runs, and the constants. A forked child inherits
   the page table entries of `.text.hot` alone, and pays a fault for each other part that it enters. */
SECTIONS {
  .text.seldom : {
    *(.text.*abi..show..Show$GT$* .text.*7show_in* .text.*sedge_libos5trace*)
    *(.text.*sedge_libos9encrypted6format* .text.*sedge_libos8snapshot* .text.*sedge_libos3ipc*)
    *(.text.*sedge_libos6pseudo4proc* .text.*sedge_libos5crash* .text.*sedge_libos6memory5image*)
  }
  .text.hot : {
    sedge_hot_code = .;
    *(.text.sedge_* .text.*sedge_pal* .text.*sedge_libos* .text.*talc* .text.*__rust_*alloc*)
    *(.text.*postcard* .text._ZN10serde_core* .text.*rangemap* .text.*smallvec* .text.*once_cell*)
    *(.text.*collections5btree* .text.*collections..btree* .text.*vec_deque* .text.*7raw_vec*)
    *(.text._ZN5alloc* .text.*_$LT$alloc..* .text.*alloc..slice..* .text.*binary_search_by*)
    *(.text.*GenericShunt* .text.*alloc..borrow..* .text.*drop_in_place$LT$$u5b$alloc..vec*)
    *(.text.*FnOnce9call_once* .text.*7type_id* .text.*bitflags..* .text.*from_utf8* .text.*memchr_aligned*)
    *(.text.*4core3fmt5write .text.*3fmt6format12format_inner .text.*4core3fmt3num* .text.*4core3str5lossy*)
    *(.text._ZN7tracing* .text._ZN12tracing_core* .text._ZN4core4iter8adapters11try_process*)
    *(.text._ZN4core6option* .text._ZN4core6result* .text.*drop_in_place$LT$$u5b$alloc..*)
    *(.text.*drop_in_place$LT$alloc..* .text.*rev..Rev$LT$* .text._R*5alloc6string*)
    *(.rodata .rodata.*)
  }
} INSERT AFTER .text;

//! The one declaration of a syscall, which gives its dispatch, its trace line and its support row.

/// Declares `SYSCALLS` for a module, which `modules.rs` lists.
///
/// Each row names a handler of the same name in scope, which takes `&Task` and these arguments and
/// returns `Result<impl Return>`. The options are the `const fn`s of [`super::Syscall`].
///
/// ```text
/// syscalls! { File:
///     read(fd: Fd, buffer: OutBytes, len: usize), blocking;
///     flock(fd: Fd, operation: LockOperation), blocking, partial("no LOCK_MAND");
/// }
/// ```
macro_rules! syscalls {
    ($class:ident: $($name:ident($($arg:ident: $type:ty),* $(,)?)
        $(, $option:ident $(($($value:expr),*))?)*;)*) => {
        pub(crate) const SYSCALLS: &[$crate::process::syscall::Syscall] = &[$(
            $crate::process::syscall::Syscall::new(
                syscalls::Sysno::$name,
                $crate::process::syscall::Class::$class,
                // Unlike a closure, this has a name that a profile and `tools/cli/hot.ld` can show.
                {
                    fn $name(task: &$crate::process::task::Task, registers: &[u64; 6]) -> sedge_pal::thread::Reply {
                        let [$($arg,)* ..] = *registers;
                        self::$name(task $(, <$type as $crate::base::abi::Arg>::from_register($arg))*)
                            .map($crate::base::abi::Return::into_register)
                            .into()
                    }
                    $name
                },
                |_visitor| {$(_visitor.parameter($crate::process::syscall::Parameter::of::<$type>(stringify!($arg)));)*},
            )$(.$option($($($value),*)?))*
        ),*];
    };
}

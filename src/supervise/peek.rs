//! Reads the memory of a thread in the sandbox.

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::sys::uio::{RemoteIoVec, pread, process_vm_readv};
use nix::unistd::Pid;
use std::io::IoSliceMut;

/// Returns how many bytes were read: fewer than asked where the memory ends.
pub fn read(thread: Pid, address: u64, buffer: &mut [u8]) -> nix::Result<usize> {
    let remote = RemoteIoVec {
        base: address as usize,
        len: buffer.len(),
    };
    match process_vm_readv(thread, &mut [IoSliceMut::new(buffer)], &[remote]) {
        // Docker 20.10 lets a process trace its children, but leaves this call off its list.
        Err(Errno::EPERM | Errno::ENOSYS) => {
            let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC;
            let memory = open(format!("/proc/{thread}/mem").as_str(), flags, Mode::empty())
                .map_err(|_| Errno::EPERM)?;
            pread(memory, buffer, address as i64).map_err(|_| Errno::EFAULT)
        }
        read => read,
    }
}

//! As much of OpenCL as a launch needs. Nothing is released before the process ends.

use std::ffi::{c_void, CString};
use std::mem::{size_of, size_of_val};
use std::os::raw::c_char;
use std::ptr::{null, null_mut};

use crate::Result;

type Handle = *mut c_void;
type Unused = *const c_void;

pub const NAME: u32 = 0x102B;
pub const DRIVER_VERSION: u32 = 0x102D;
const ANY_DEVICE: u64 = 0xFFFF_FFFF;
const READ_WRITE: u64 = 1;
const BLOCKING: u32 = 1;

#[rustfmt::skip]
#[link(name = "OpenCL")]
extern "C" {
    fn clGetPlatformIDs(count: u32, platforms: &mut Handle, _: Unused) -> i32;
    fn clGetDeviceIDs(platform: Handle, kind: u64, count: u32, devices: &mut Handle, _: Unused) -> i32;
    fn clGetDeviceInfo(device: Handle, name: u32, bytes: usize, to: *mut u8, _: Unused) -> i32;
    fn clCreateContext(_: Unused, count: u32, devices: &Handle, _: Unused, _: Unused, code: &mut i32) -> Handle;
    fn clCreateCommandQueue(context: Handle, device: Handle, properties: u64, code: &mut i32) -> Handle;
    fn clCreateBuffer(context: Handle, flags: u64, bytes: usize, _: Unused, code: &mut i32) -> Handle;
    fn clCreateProgramWithBinary(context: Handle, count: u32, devices: &Handle, lengths: &usize,
                                 binaries: &*const u8, _: Unused, code: &mut i32) -> Handle;
    fn clBuildProgram(program: Handle, count: u32, devices: &Handle, _: Unused, _: Unused, _: Unused) -> i32;
    fn clCreateKernel(program: Handle, name: *const c_char, code: &mut i32) -> Handle;
    fn clSetKernelArg(kernel: Handle, index: u32, bytes: usize, value: *const c_void) -> i32;
    fn clEnqueueNDRangeKernel(queue: Handle, kernel: Handle, rank: u32, _: Unused, global: &[usize; 3],
                              local: &[usize; 3], _: u32, _: Unused, _: Unused) -> i32;
    fn clEnqueueWriteBuffer(queue: Handle, buffer: Handle, blocking: u32, offset: usize, bytes: usize,
                            from: *const f32, _: u32, _: Unused, _: Unused) -> i32;
    fn clEnqueueReadBuffer(queue: Handle, buffer: Handle, blocking: u32, offset: usize, bytes: usize,
                           to: *mut f32, _: u32, _: Unused, _: Unused) -> i32;
}

fn check(code: i32) -> Result<()> {
    match code {
        0 => Ok(()),
        _ => Err(format!("OpenCL reported error {code}").into()),
    }
}

fn create(call: impl FnOnce(&mut i32) -> Handle) -> Result<Handle> {
    let mut code = 0;
    let handle = call(&mut code);
    check(code).map(|()| handle)
}

pub struct Kernel(Handle);

impl Kernel {
    pub fn set<T: Copy>(&self, index: u32, value: T) -> Result<()> {
        check(unsafe { clSetKernelArg(self.0, index, size_of::<T>(), (&value as *const T).cast()) })
    }
}

pub struct Device {
    id: Handle,
    context: Handle,
    queue: Handle,
}

impl Device {
    pub fn first() -> Result<Device> {
        let (mut platform, mut id) = (null_mut(), null_mut());
        check(unsafe { clGetPlatformIDs(1, &mut platform, null()) })?;
        check(unsafe { clGetDeviceIDs(platform, ANY_DEVICE, 1, &mut id, null()) })?;
        let context = create(|code| unsafe { clCreateContext(null(), 1, &id, null(), null(), code) })?;
        let queue = create(|code| unsafe { clCreateCommandQueue(context, id, 0, code) })?;
        Ok(Device { id, context, queue })
    }

    pub fn text(&self, name: u32) -> Result<String> {
        let mut text = [0; 1024];
        check(unsafe { clGetDeviceInfo(self.id, name, text.len(), text.as_mut_ptr(), null()) })?;
        Ok(String::from_utf8_lossy(&text).trim_end_matches('\0').trim().into())
    }

    /// OpenCL has no empty buffers.
    pub fn allocate(&self, bytes: usize) -> Result<Handle> {
        create(|code| unsafe { clCreateBuffer(self.context, READ_WRITE, bytes.max(1), null(), code) })
    }

    pub fn load(&self, binary: &[u8], name: &str) -> Result<Kernel> {
        let program = create(|code| unsafe {
            clCreateProgramWithBinary(self.context, 1, &self.id, &binary.len(), &binary.as_ptr(), null(), code)
        })?;
        check(unsafe { clBuildProgram(program, 1, &self.id, null(), null(), null()) })?;
        let name = CString::new(name)?;
        create(|code| unsafe { clCreateKernel(program, name.as_ptr(), code) }).map(Kernel)
    }

    pub fn launch(&self, kernel: &Kernel, grid: [usize; 3], block: [usize; 3]) -> Result<()> {
        let global = [0, 1, 2].map(|axis| grid[axis] * block[axis]);
        check(unsafe {
            clEnqueueNDRangeKernel(self.queue, kernel.0, 3, null(), &global, &block, 0, null(), null())
        })
    }

    pub fn write(&self, buffer: Handle, from: &[f32]) -> Result<()> {
        let bytes = size_of_val(from);
        check(unsafe {
            clEnqueueWriteBuffer(self.queue, buffer, BLOCKING, 0, bytes, from.as_ptr(), 0, null(), null())
        })
    }

    pub fn read(&self, buffer: Handle, to: &mut [f32]) -> Result<()> {
        let bytes = size_of_val(to);
        check(unsafe {
            clEnqueueReadBuffer(self.queue, buffer, BLOCKING, 0, bytes, to.as_mut_ptr(), 0, null(), null())
        })
    }
}

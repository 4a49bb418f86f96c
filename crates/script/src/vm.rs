//! Compiling and running scripts.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::io;
use std::ptr::{self, NonNull};

use belfry_keyspace::{Answer, Args};
use foldhash::HashMap;
use mlua_sys as ffi;

use crate::heap::{self, Heap};
use crate::meter::{self, Abort, INSTRUCTION, Limits, metered};
use crate::run::Run;
use crate::stack::{GLOBALS, Lua, Returns, TOP, Type, function};
use crate::{Host, Script, Sha, Value, libraries};

/// Compiling is within the same limits on every node, whatever its settings and its cache hold.
const COMPILE_LIMITS: Limits = Limits {
    instructions: 100_000_000,
    memory_bytes: 64 << 20,
};
/// The images that a VM keeps.
const IMAGE_BYTES: usize = 16 << 20;
const INSTRUCTIONS_PER_HOOK: usize = 250;
/// The first collection comes when the heap has grown to this percentage of the libraries' size.
/// Most scripts end before that.
const FIRST_GC_PAUSE: i32 = 4000;

thread_local! {
    static RUN: Cell<*const c_void> = const { Cell::new(ptr::null()) };
}

#[derive(Debug, Clone, Copy)]
pub struct Input<'a> {
    pub keys: Args<'a>,
    pub arguments: Args<'a>,
    pub limits: Limits,
    /// For `math.random`.
    pub seed: u64,
}

/// Why a script has no reply. Whatever it did through its host must be undone.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("Error compiling script (new function): {0}")]
    Compile(String),
    #[error("the script passed max-script-instructions ({0}), and has changed nothing")]
    Instructions(u64),
    #[error("the script passed max-script-memory ({0} bytes), and has changed nothing")]
    Memory(u64),
    #[error("the script was stopped, and has changed nothing")]
    Stopped,
}

pub struct Vm {
    /// Owned. Lua's allocator has the same pointer.
    heap: NonNull<Heap>,
    lua: Lua,
    /// The heap with only the libraries, and on the stack the error handler.
    base: Box<[u8]>,
    /// The same with a script's function after it.
    images: HashMap<Sha, Box<[u8]>>,
    image_bytes: usize,
    answer: Answer,
}

// SAFETY: the Lua state is all in the heap, and each use sets up its thread's meter anew.
unsafe impl Send for Vm {}

impl Vm {
    /// It fails only if the process may not reserve address space.
    pub fn new() -> io::Result<Self> {
        let heap = NonNull::from(Box::leak(Box::new(Heap::new()?)));
        let lua = metered(COMPILE_LIMITS, || open(heap)).expect("the libraries are small");
        Ok(Self {
            heap,
            lua,
            // SAFETY: as in `heap`.
            base: unsafe { heap.as_ref() }.save(),
            images: HashMap::default(),
            image_bytes: 0,
            answer: Answer::default(),
        })
    }

    pub fn is_compiled(&self, script: &Script) -> bool {
        self.images.contains_key(&script.sha())
    }

    pub fn compile(&mut self, script: &Script) -> Result<(), Failure> {
        if self.is_compiled(script) {
            return Ok(());
        }
        // SAFETY: Lua uses the heap only during calls into it, and no reference is held over one.
        unsafe { self.heap.as_mut() }.restore(&self.base);
        let lua = &self.lua;
        let load = || match lua.load(script.code(), c"@user_script") {
            Ok(()) => Ok(()),
            Err(_) => Err(String::from_utf8_lossy(lua.bytes(TOP).unwrap_or_default()).into()),
        };
        let loaded = metered(COMPILE_LIMITS, load).unwrap_or(Err("it is too large".into()));
        // SAFETY: as above.
        let heap = unsafe { self.heap.as_mut() };
        let image = loaded.map(|()| heap.save());
        heap.trim();
        let image = image.map_err(Failure::Compile)?;
        if self.image_bytes + image.len() > IMAGE_BYTES {
            self.images.clear();
            self.image_bytes = 0;
        }
        self.image_bytes += image.len();
        self.images.insert(script.sha(), image);
        Ok(())
    }

    /// An error that the script raises is a reply like any other.
    pub fn run(
        &mut self,
        script: &Script,
        input: Input<'_>,
        host: &mut dyn Host,
    ) -> Result<Value, Failure> {
        self.compile(script)?;
        let image = &self.images[&script.sha()];
        // SAFETY: as in `compile`.
        let heap = unsafe { self.heap.as_mut() };
        heap.restore(image);
        let libraries_end = heap.address(self.base.len());
        let run = Run {
            host: RefCell::new(host),
            answer: RefCell::new(&mut self.answer),
            protocol: Cell::default(),
            random: Cell::new(input.seed),
            instruction_limit: input.limits.instructions,
            error_place: Cell::new(None),
        };
        RUN.set(ptr::from_ref(&run).cast());
        let lua = &self.lua;
        let outcome = metered(input.limits, || {
            meter::spend(image.len());
            set_list(lua, "KEYS", input.keys);
            set_list(lua, "ARGV", input.arguments);
            meter::protect(libraries_end);
            // SAFETY: the stack holds the error handler and the script's function.
            match unsafe { ffi::lua_pcall(lua.0, 0, 1, 1) } {
                ffi::LUA_OK => Value::take(lua, run.protocol.get()),
                _ => describe_error(lua, script),
            }
        });
        RUN.set(ptr::null());
        self.answer.restart(0);
        // SAFETY: as in `compile`.
        unsafe { self.heap.as_mut() }.trim();
        outcome.map_err(|abort| match abort {
            Abort::Instructions => Failure::Instructions(input.limits.instructions),
            Abort::Memory => Failure::Memory(input.limits.memory_bytes),
            Abort::Host => Failure::Stopped,
        })
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        // SAFETY: it came from a box. The Lua state owns nothing outside it.
        drop(unsafe { Box::from_raw(self.heap.as_ptr()) });
    }
}

impl Lua {
    #[inline]
    pub(crate) fn with_run<T>(&self, action: impl FnOnce(&Run<'_>) -> T) -> T {
        // SAFETY: `Vm::run` sets it for as long as the run lives.
        action(unsafe { RUN.get().cast::<Run>().as_ref() }.expect("a script is running"))
    }
}

fn open(heap: NonNull<Heap>) -> Lua {
    type Allocator =
        unsafe extern "C-unwind" fn(*mut c_void, *mut c_void, usize, usize) -> *mut c_void;
    extern "C-unwind" fn count(_: *mut ffi::lua_State, _: *mut ffi::lua_Debug) {
        meter::spend(INSTRUCTIONS_PER_HOOK * INSTRUCTION);
    }
    // SAFETY: only Lua calls the allocator, and it is compiled to be unwound through.
    unsafe {
        let allocator = std::mem::transmute::<Allocator, ffi::lua_Alloc>(heap::reallocate);
        let lua = Lua(ffi::lua_newstate(allocator, heap.as_ptr().cast()));
        for open in [
            ffi::luaopen_base,
            ffi::luaopen_table,
            ffi::luaopen_string,
            ffi::luaopen_math,
        ] {
            ffi::lua_pushcfunction(lua.0, open);
            ffi::lua_call(lua.0, 0, 0);
        }
        libraries::install(&lua);
        lua.push_function(function!(note_error), 0);
        let pause = ffi::lua_gc(lua.0, ffi::LUA_GCSETPAUSE, FIRST_GC_PAUSE);
        lua.collect_garbage();
        ffi::lua_gc(lua.0, ffi::LUA_GCSETPAUSE, pause);
        // Whole collections. Lua's small steps fall far behind a script that makes large strings.
        ffi::lua_gc(lua.0, ffi::LUA_GCSETSTEPMUL, 0);
        let every = INSTRUCTIONS_PER_HOOK as i32;
        ffi::lua_sethook(lua.0, Some(count), ffi::LUA_MASKCOUNT, every);
        lua
    }
}

fn set_list(lua: &Lua, name: &str, words: Args<'_>) {
    lua.push_bytes(name);
    lua.push_table(words.len(), 0);
    for (at, word) in words.iter().enumerate() {
        lua.push_bytes(word);
        lua.set_element(-2, at + 1);
    }
    lua.set_pair(GLOBALS);
}

/// Runs where an error is raised, while its place is still known.
fn note_error(lua: &Lua) -> Returns {
    lua.with_run(|run| run.error_place.set(lua.caller()));
    match lua.type_of(1) {
        Type::Table => Ok(1),
        _ => libraries::tostring(lua),
    }
}

fn describe_error(lua: &Lua, script: &Script) -> Value {
    let mut text = match lua.type_of(TOP) {
        Type::Table => {
            lua.push_field(lua.height(), "err");
            lua.bytes(TOP).unwrap_or(b"ERR unknown error").to_vec()
        }
        _ => [b"ERR ", lua.bytes(TOP).unwrap_or_default()].concat(),
    };
    if let Some((source, line)) = lua.with_run(|run| run.error_place.take()) {
        let source = String::from_utf8_lossy(&source);
        text.extend(format!(" script: {}, on {source}:{line}.", script.sha()).bytes());
    }
    meter::hold(text.len());
    Value::Error(text)
}

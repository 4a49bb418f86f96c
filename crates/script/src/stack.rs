//! Lua's C API, for the libraries.
//!
//! A Lua error is a `longjmp`, which must not cross a Rust frame that owns anything. So nothing here
//! raises one: a library function returns a [`Raise`], and [`Lua::enter`] raises it once that
//! function's frame is gone. The callers keep three rules, as a C library must:
//!
//! - An index is that of a value on the stack, of the type that the method names.
//! - A borrowed string is used only while its value is on the stack.
//! - They push at most 20 values beyond what they have [reserved](Lua::reserve).
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_int};

use mlua_sys as ffi;

use crate::meter;
use crate::number::truncate;

pub(crate) type Index = c_int;
pub(crate) const GLOBALS: Index = ffi::LUA_GLOBALSINDEX;
pub(crate) const TOP: Index = -1;

/// The coroutine that is running.
#[repr(transparent)]
pub(crate) struct Lua(pub *mut ffi::lua_State);

/// Made by [`function`].
pub(crate) type Function = extern "C-unwind" fn(Lua) -> c_int;

/// A library function's number of results, which it has pushed.
pub(crate) type Returns<T = c_int> = Result<T, Raise>;

pub(crate) enum Raise {
    /// It gets the script's name and line in front.
    Message(String),
    Argument(Index, String),
    /// The error is on top of the stack.
    Pushed,
}

impl<T: Into<String>> From<T> for Raise {
    fn from(message: T) -> Self {
        Self::Message(message.into())
    }
}

/// Makes a [`Function`] of a `fn(&Lua) -> Returns`.
macro_rules! function {
    ($body:expr) => {{
        extern "C-unwind" fn entry(lua: $crate::stack::Lua) -> std::ffi::c_int {
            lua.enter($body)
        }
        entry
    }};
}
pub(crate) use function;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Type {
    /// Past the last argument.
    None,
    Nil,
    Boolean,
    /// `cjson.null`.
    Null,
    Number,
    String,
    Table,
    Function,
    Other,
}

pub(crate) const fn upvalue(number: c_int) -> Index {
    ffi::lua_upvalueindex(number)
}

impl Lua {
    #[inline]
    pub(crate) fn enter(&self, body: fn(&Self) -> Returns) -> c_int {
        let argument = match body(self) {
            Ok(results) => return results,
            Err(raise) => self.push_error(raise),
        };
        // SAFETY: this frame and its caller own nothing.
        unsafe {
            match argument {
                Some(at) => ffi::luaL_argerror(self.0, at, ffi::lua_tostring(self.0, TOP)),
                None => ffi::lua_error(self.0),
            }
        }
    }

    /// Returns the argument that it concerns, if any.
    #[cold]
    fn push_error(&self, raise: Raise) -> Option<Index> {
        match raise {
            Raise::Pushed => {}
            Raise::Message(text) => unsafe {
                self.truncate(0);
                ffi::luaL_where(self.0, 1);
                self.push_bytes(text);
                ffi::lua_concat(self.0, 2);
            },
            Raise::Argument(at, text) => {
                self.truncate(0);
                self.push_bytes(text);
                return Some(at);
            }
        }
        None
    }

    #[inline]
    pub(crate) fn height(&self) -> Index {
        unsafe { ffi::lua_gettop(self.0) }
    }

    #[inline]
    pub(crate) fn truncate(&self, height: Index) {
        unsafe { ffi::lua_settop(self.0, height) }
    }

    #[inline]
    pub(crate) fn pop(&self, count: c_int) {
        self.truncate(-count - 1);
    }

    /// Whether there is room for so many more values.
    #[inline]
    pub(crate) fn reserve(&self, count: usize) -> bool {
        c_int::try_from(count).is_ok_and(|count| unsafe { ffi::lua_checkstack(self.0, count) != 0 })
    }

    /// Moves the top value down to `at`.
    pub(crate) fn insert(&self, at: Index) {
        unsafe { ffi::lua_insert(self.0, at) }
    }

    /// Moves the top value into `at`.
    pub(crate) fn replace(&self, at: Index) {
        unsafe { ffi::lua_replace(self.0, at) }
    }

    #[inline]
    pub(crate) fn type_of(&self, at: Index) -> Type {
        match unsafe { ffi::lua_type(self.0, at) } {
            ffi::LUA_TNONE => Type::None,
            ffi::LUA_TNIL => Type::Nil,
            ffi::LUA_TBOOLEAN => Type::Boolean,
            ffi::LUA_TLIGHTUSERDATA => Type::Null,
            ffi::LUA_TNUMBER => Type::Number,
            ffi::LUA_TSTRING => Type::String,
            ffi::LUA_TTABLE => Type::Table,
            ffi::LUA_TFUNCTION => Type::Function,
            _ => Type::Other,
        }
    }

    pub(crate) fn is_absent(&self, at: Index) -> bool {
        matches!(self.type_of(at), Type::None | Type::Nil)
    }

    pub(crate) fn type_name(&self, at: Index) -> &'static str {
        let name = unsafe { CStr::from_ptr(ffi::luaL_typename(self.0, at)) };
        name.to_str().unwrap_or_default()
    }

    #[inline]
    pub(crate) fn is_true(&self, at: Index) -> bool {
        unsafe { ffi::lua_toboolean(self.0, at) != 0 }
    }

    /// A number, or a string that reads as one.
    #[inline]
    pub(crate) fn number(&self, at: Index) -> Option<f64> {
        let number = unsafe { ffi::lua_tonumber(self.0, at) };
        (number != 0.0 || unsafe { ffi::lua_isnumber(self.0, at) != 0 }).then_some(number)
    }

    /// A string, or a number, which becomes a string where it is.
    #[inline]
    pub(crate) fn bytes(&self, at: Index) -> Option<&[u8]> {
        let mut length = 0;
        let start = unsafe { ffi::lua_tolstring(self.0, at, &mut length) };
        (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    /// That of a table, function or coroutine.
    pub(crate) fn address(&self, at: Index) -> usize {
        unsafe { ffi::lua_topointer(self.0, at) }.addr()
    }

    pub(crate) fn expected(&self, at: Index, wanted: &str) -> Raise {
        Raise::Argument(at, format!("{wanted} expected, got {}", self.type_name(at)))
    }

    #[inline]
    pub(crate) fn bytes_argument(&self, at: Index) -> Returns<&[u8]> {
        self.bytes(at).ok_or_else(|| self.expected(at, "string"))
    }

    #[inline]
    pub(crate) fn number_argument(&self, at: Index) -> Returns<f64> {
        self.number(at).ok_or_else(|| self.expected(at, "number"))
    }

    pub(crate) fn integer_argument(&self, at: Index) -> Returns<i64> {
        self.number_argument(at).map(truncate)
    }

    pub(crate) fn optional_integer(&self, at: Index, default: i64) -> Returns<i64> {
        match self.is_absent(at) {
            true => Ok(default),
            false => self.integer_argument(at),
        }
    }

    pub(crate) fn table_argument(&self, at: Index) -> Returns<()> {
        match self.type_of(at) {
            Type::Table => Ok(()),
            _ => Err(self.expected(at, "table")),
        }
    }

    pub(crate) fn push_nil(&self) {
        unsafe { ffi::lua_pushnil(self.0) }
    }

    pub(crate) fn push_null(&self) {
        unsafe { ffi::lua_pushlightuserdata(self.0, std::ptr::null_mut()) }
    }

    pub(crate) fn push_bool(&self, value: bool) {
        unsafe { ffi::lua_pushboolean(self.0, value.into()) }
    }

    #[inline]
    pub(crate) fn push_number(&self, value: f64) {
        unsafe { ffi::lua_pushnumber(self.0, value) }
    }

    #[inline]
    pub(crate) fn push_bytes(&self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        unsafe { ffi::lua_pushlstring_(self.0, bytes.as_ptr().cast(), bytes.len()) }
    }

    pub(crate) fn push_copy(&self, of: Index) {
        unsafe { ffi::lua_pushvalue(self.0, of) }
    }

    /// A new table with room for so many elements and fields.
    #[inline]
    pub(crate) fn push_table(&self, elements: usize, fields: usize) {
        // Lua raises an error for a size that no limit has room for.
        meter::require_room(16 * elements + 40 * fields);
        unsafe { ffi::lua_createtable(self.0, elements as c_int, fields as c_int) }
    }

    /// It takes its `upvalues` off the stack.
    pub(crate) fn push_function(&self, function: Function, upvalues: c_int) {
        // SAFETY: `Lua` is transparent.
        let function = unsafe { std::mem::transmute::<Function, ffi::lua_CFunction>(function) };
        unsafe { ffi::lua_pushcclosure(self.0, function, upvalues) }
    }

    /// Pushes mutable state that lives in the heap, and so is restored with it.
    pub(crate) fn push_state<T: Copy>(&self, state: T) {
        const { assert!(align_of::<T>() <= 8) };
        unsafe { (ffi::lua_newuserdata(self.0, size_of::<T>()).cast::<T>()).write(state) }
    }

    /// What [`push_state`](Self::push_state) pushed, with the same `T`.
    pub(crate) fn state<T: Copy>(&self, at: Index) -> &Cell<T> {
        unsafe { &*ffi::lua_touserdata(self.0, at).cast() }
    }

    /// A table's `#`.
    pub(crate) fn length(&self, table: Index) -> usize {
        unsafe { ffi::lua_objlen(self.0, table) }
    }

    #[inline]
    pub(crate) fn push_element(&self, table: Index, position: c_int) {
        unsafe { ffi::lua_rawgeti_(self.0, table, position) }
    }

    /// Pops a value into a new table. Positions start at 1.
    #[inline]
    pub(crate) fn set_element(&self, table: Index, position: usize) {
        unsafe { ffi::lua_rawseti_(self.0, table, position as c_int) }
    }

    /// Pushes a field of the table at a positive index, with no metamethod, and returns its type.
    pub(crate) fn push_field(&self, table: Index, name: &str) -> Type {
        self.push_bytes(name);
        unsafe { ffi::lua_rawget(self.0, table) };
        self.type_of(TOP)
    }

    /// Pops a value and a key, which is neither nil nor NaN, into a new table.
    #[inline]
    pub(crate) fn set_pair(&self, table: Index) {
        unsafe { ffi::lua_rawset(self.0, table) }
    }

    /// Pops a value into the new table under it.
    pub(crate) fn set_field(&self, name: &str) {
        self.push_bytes(name);
        self.insert(-2);
        self.set_pair(-3);
    }

    /// Pops a key, and unless it is the table's last pushes the next and its value.
    #[inline]
    pub(crate) fn next(&self, table: Index) -> bool {
        unsafe { ffi::lua_next(self.0, table) != 0 }
    }

    /// Pushes that field of the value's metatable, if there is one.
    pub(crate) fn push_metafield(&self, of: Index, name: &CStr) -> bool {
        unsafe { ffi::luaL_getmetafield_(self.0, of, name.as_ptr()) != 0 }
    }

    /// Pops a table or nil.
    pub(crate) fn set_metatable(&self, of: Index) {
        unsafe { ffi::lua_setmetatable(self.0, of) };
    }

    /// Calls the function under the `arguments`. `None` keeps all its results.
    pub(crate) fn call(&self, arguments: c_int, results: Option<c_int>) -> Returns<()> {
        let results = results.unwrap_or(ffi::LUA_MULTRET);
        match unsafe { ffi::lua_pcall(self.0, arguments, results, 0) } {
            ffi::LUA_OK => Ok(()),
            _ => Err(Raise::Pushed),
        }
    }

    /// Replaces the key on top with its value in `table`, which may come from a metamethod.
    pub(crate) fn index(&self, table: Index) -> Returns<()> {
        extern "C-unwind" fn get(lua: Lua) -> c_int {
            // SAFETY: this frame owns nothing.
            unsafe { ffi::lua_gettable(lua.0, 1) };
            1
        }
        self.push_function(get, 0);
        self.insert(-2);
        self.push_copy(table);
        self.insert(-2);
        self.call(2, Some(1))
    }

    /// Compiles source text, and pushes the function or the error.
    pub(crate) fn load(&self, source: &[u8], name: &CStr) -> Returns<()> {
        meter::spend(source.len() * meter::INSTRUCTION);
        // Lua 5.1.5's parser lets the collector free the name unless something else holds it.
        self.push_bytes(name.to_bytes());
        let (start, length) = (source.as_ptr().cast(), source.len());
        let status = unsafe { ffi::luaL_loadbuffer(self.0, start, length, name.as_ptr()) };
        self.replace(-2);
        match status {
            ffi::LUA_OK => Ok(()),
            _ => Err(Raise::Pushed),
        }
    }

    /// The name and line of the code that called the running function, or called its C caller.
    pub(crate) fn caller(&self) -> Option<(Vec<u8>, c_int)> {
        let describe = |level| unsafe {
            let mut frame: ffi::lua_Debug = std::mem::zeroed();
            (ffi::lua_getstack(self.0, level, &mut frame) != 0).then(|| {
                ffi::lua_getinfo(self.0, c"Sl".as_ptr(), &mut frame);
                let source = CStr::from_ptr(frame.source).to_bytes().to_vec();
                (source, frame.currentline)
            })
        };
        describe(1).and_then(|found| match &found.0[..] {
            b"=[C]" => describe(2),
            _ => Some(found),
        })
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let count = |what| unsafe { ffi::lua_gc(self.0, what, 0) } as usize;
        (count(ffi::LUA_GCCOUNT) << 10) + count(ffi::LUA_GCCOUNTB)
    }

    pub(crate) fn collect_garbage(&self) {
        meter::spend(self.heap_bytes() * meter::STEP);
        unsafe { ffi::lua_gc(self.0, ffi::LUA_GCCOLLECT, 0) };
    }
}

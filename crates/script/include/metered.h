/*
 * Lua includes this in each of its files, after the file has defined its own name (such as lvm_c).
 *
 * Counting instructions does not bound a script: one instruction can compare two 16 MiB strings, or
 * walk a hash chain of a million keys. So the macros and C functions that such loops use count
 * their work too. The header also makes the libraries read-only, turns off loading bytecode, and
 * replaces whatever depends on the processor or the C library.
 *
 * Every node must count alike. Changing a cost changes how old log entries apply.
 */

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* `Meter` in meter.rs. Work is in units of one byte copied. */
struct belfry_meter {
  long long work_left;
  long long bytes_left;
  /* Tables below this address are the libraries'. */
  const char *read_only_end;
};

#define BELFRY_STEP 8
#define BELFRY_API_CALL 16

extern _Thread_local struct belfry_meter belfry_thread_meter
    __attribute__((tls_model("initial-exec"), visibility("hidden")));
_Noreturn void belfry_out_of_work(void);
void belfry_format_number(char *out, double number);
double belfry_pow(double, double);

#ifdef lapi_c
_Thread_local struct belfry_meter belfry_thread_meter;
struct belfry_meter *belfry_meter(void) { return &belfry_thread_meter; }
#endif

static inline void belfry_spend(size_t work) {
  if (__builtin_expect((belfry_thread_meter.work_left -= (long long)work) < 0, 0))
    belfry_out_of_work();
}

static inline void *belfry_memcpy(void *to, const void *from, size_t length) {
  belfry_spend(length);
  return memcpy(to, from, length);
}

static inline int belfry_memcmp(const void *left, const void *right, size_t length) {
  belfry_spend(length);
  return memcmp(left, right, length);
}

static inline size_t belfry_strlen(const char *text) {
  size_t length = strlen(text);
  belfry_spend(BELFRY_STEP + length);
  return length;
}

static inline int belfry_strcoll(const char *left, const char *right) {
  size_t at = 0;
  while (left[at] && left[at] == right[at]) at++;
  belfry_spend(2 * at);
  return (unsigned char)left[at] - (unsigned char)right[at];
}

static inline double belfry_strtod(const char *text, char **end) {
  long long whole = 0;
  int digits = 0;
  while (digits < 15 && text[digits] >= '0' && text[digits] <= '9')
    whole = whole * 10 + (text[digits++] - '0');
  if (digits > 0 && !text[digits]) {
    *end = (char *)text + digits;
    return (double)whole;
  }
  belfry_spend(BELFRY_STEP * (16 + strlen(text)));
  return strtod(text, end);
}

static inline unsigned long belfry_strtoul(const char *text, char **end, int base) {
  belfry_spend(BELFRY_STEP * strlen(text));
  return strtoul(text, end, base);
}

/* What x86 makes of a number that is out of range. */
static inline long long belfry_to_integer(double number) {
  return number >= -0x1p63 && number < 0x1p63 ? (long long)number : -0x7fffffffffffffffLL - 1;
}

#undef memcpy
#undef memcmp
#undef strlen
#undef strcoll
#undef strtoul
#define memcpy belfry_memcpy
#define memcmp belfry_memcmp
#define strlen belfry_strlen
#define strcoll belfry_strcoll
#define strtoul belfry_strtoul
#define pow belfry_pow

#undef lua_str2number
#undef lua_number2str
#undef lua_number2int
#undef lua_number2integer
#undef LUAL_BUFFERSIZE
#define lua_str2number(text, end) belfry_strtod((text), (end))
#define lua_number2str(out, number) belfry_format_number((out), (number))
#define lua_number2int(to, number) ((to) = (int)belfry_to_integer(number))
#define lua_number2integer(to, number) ((to) = (lua_Integer)belfry_to_integer(number))
#define LUAL_BUFFERSIZE 1024

/* Each call of the C API takes this "lock", so the loops of every library are counted. */
#define lua_lock(L) belfry_spend(BELFRY_API_CALL)
#define lua_unlock(L) ((void)0)
#define luai_threadyield(L) ((void)0)

#if defined(lapi_c) || defined(lcode_c) || defined(ldebug_c) || defined(ldo_c) || defined(lfunc_c) || \
    defined(lstring_c) || defined(ltable_c) || defined(lvm_c)
/* The internal headers need these, which lua.h has yet to reach. */
typedef LUA_NUMBER lua_Number;
typedef struct lua_Debug lua_Debug;
typedef void (*lua_Hook)(lua_State *L, lua_Debug *ar);
#include "ldebug.h"
#include "lfunc.h"
#include "lopcodes.h"
#include "ltable.h"
#include "lundump.h"

#define BELFRY_STEPPED(value) (belfry_spend(BELFRY_STEP), (value))

static inline Table *belfry_writable(lua_State *L, Table *table) {
  if ((const char *)table < belfry_thread_meter.read_only_end)
    luaG_runerror(L, "Attempt to modify a readonly table");
  return table;
}
#endif

#if defined(lvm_c) || defined(lapi_c)
#define luaH_set(L, table, key) luaH_set(L, belfry_writable(L, table), key)
#define luaH_setnum(L, table, key) luaH_setnum(L, belfry_writable(L, table), key)
#endif

/* Copies of `...` and of results, and the clearing of a function's registers. */
#if defined(lvm_c) || defined(ldo_c)
#undef setobjs2s
#define setobjs2s(L, to, from) { belfry_spend(BELFRY_STEP); setobj(L, to, from) }
#undef setnilvalue
#define setnilvalue(value) (belfry_spend(2), (value)->tt = LUA_TNIL)
#endif

/* Chains of `__index` and `__newindex`. */
#ifdef lvm_c
#undef ttisfunction
#define ttisfunction(value) BELFRY_STEPPED(ttype(value) == LUA_TFUNCTION)
#endif

/* Hash chains, and scans for a slot that is or is not empty. */
#ifdef ltable_c
#undef gnext
#undef ttisnil
#define gnext(node) (*BELFRY_STEPPED(&(node)->i_key.nk.next))
#define ttisnil(value) BELFRY_STEPPED(ttype(value) == LUA_TNIL)
#endif

/* The chains of the string table. */
#ifdef lstring_c
#undef rawgco2ts
#define rawgco2ts(object) BELFRY_STEPPED(&(object)->ts)
#endif

/* The compiler's lists of jumps, and the search for a variable's name in an error message. */
#if defined(lcode_c) || defined(ldebug_c)
#undef GETARG_Bx
#undef GETARG_A
#define GETARG_Bx(i) BELFRY_STEPPED((int)((i) >> POS_Bx & MASK1(SIZE_Bx, 0)))
#define GETARG_A(i) BELFRY_STEPPED((int)((i) >> POS_A & MASK1(SIZE_A, 0)))
#endif

#ifdef ldebug_c
#define luaF_getlocalname(function, number, pc) \
  (belfry_spend(2 * (function)->sizelocvars), luaF_getlocalname(function, number, pc))
#endif

/* The list of open upvalues. */
#ifdef lfunc_c
#undef ngcotouv
#define ngcotouv(object) (belfry_spend(2), &(object)->uv)
#endif

#ifdef ldo_c
#define luaU_undump luaY_parser
#endif

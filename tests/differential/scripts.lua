-- One script a line, for test_scripts.py, which defines `all`. KEYS are k and j; ARGV are a and 12.

-- The sandbox
return x
x = 1
redis.x = 1
string.len = nil
rawset(_G, 'x', 1)
setmetatable(_G, {})
setmetatable(cjson, {})
getmetatable('').__index = 1
getmetatable(_G).__index = nil
table.insert(redis, 1)
return getmetatable('').__index == string
return {type(table.unpack), type(os.execute), type(os.getenv), _VERSION}
return io
return require
return dofile
return loadfile
return print
return debug
return setfenv
return getfenv
return newproxy
KEYS[1] = 'own' return {KEYS, ARGV}
KEYS = {}
return loadstring('return 1')()
return loadstring('x = 1')()
return all(loadstring('\27Lua'))
return loadstring(string.dump(function() end)) == nil
return all(loadstring('(', '=name'))
local parts = {'return ', 1, '+2'} return load(function() return table.remove(parts, 1) end)()
return load(function() return {} end) == nil
local t = {} for _, name in ipairs({'redis', 'string', 'table', 'math', 'os', 'coroutine', 'cjson', 'struct', 'bit'}) do for key in pairs(_G[name]) do t[#t + 1] = name .. '.' .. key end end table.sort(t) return t

-- Errors
return (
error('boom')
error({err = 'MY boom'})
error({})
error()
error(1)
error(true)
error(setmetatable({}, {__tostring = function() return 'shown' end}))
local a = {} return a.b.c
return 1 + {}
assert(false, 'asserted')
local function f() return 1 + f() end return f()
return pcall()
return all(pcall(error))
return all(pcall(error, {err = 'x'}))
return select(2, pcall(error, {other = 'x'})).other
return all(pcall(math.max, 1, 2))
return string.rep()
return ('x'):rep({})
return unpack({}, 1, 1e6)
return unpack({}, -2147483648, 2147483647)
return {(pcall(unpack, {}, 1, 7992)), (pcall(unpack, {}, 1, 8000))}
return setmetatable(setmetatable({}, {__metatable = 1}), {})
return setmetatable({}, 1)
return tostring()
return collectgarbage('x')
return {collectgarbage(), collectgarbage('count') > 0}

-- Calls
return redis.call()
return redis.pcall()
return redis.call('nope')
return redis.call('get')
return redis.call('get', {})
return redis.pcall('get', nil)
return redis.call('subscribe', 'a')
return redis.call('multi')
return redis.call('eval', 'return 1', 0)
return redis.call('xgroup')
return redis.call('xgroup', 'nope')
redis.call('set', 'k', 'kept') return redis.call('incr', 'k')
return redis.call('get', 'k')
return redis.pcall('lpush', 'k', 1)
return redis.pcall('incr', 'k').err
return all(pcall(redis.call, 'incr', 'k'))
return select(2, xpcall(function() redis.call('incr', 'k') end, function(e) return e.err end))
return all(redis.call('set', 'k', 1), redis.call('get', 'none'), redis.call('mget', 'k', 'none'), redis.call('type', 'k'))
return {redis.call('ping'), redis.call('ping', 'x'), redis.call('echo', 1.5), #redis.call('time')}
redis.call('select', 3) redis.call('set', 'k', 'three') return redis.call('get', 'k')
return redis.call('get', 'k')
return redis.call('select', 16)
return all(redis.call('xread', 'block', 0, 'streams', 'none', '$'))
return all(redis.call('blpop', 'none', 0), redis.call('bzpopmin', 'none', 0), redis.call('blmove', 'none', 'j', 'left', 'left', 0))
local t = {} for i = 1, 7990 do t[i] = i end return redis.call('rpush', 'long', unpack(t))
redis.call('zadd', 'z', 1798877237123 * 4096 + 7, 'a', 0.1, 'b') return all(redis.call('zrange', 'z', 0, -1, 'withscores'))
redis.setresp(3) return all(redis.call('zrange', 'z', 0, -1, 'withscores'), redis.call('zscore', 'z', 'b'), redis.call('get', 'none'))
redis.setresp(3) redis.call('hset', 'h', 'a', 1, 'b', 2) redis.call('sadd', 's', 'm') return all(redis.call('hgetall', 'h'), redis.call('smembers', 's'))
redis.call('xadd', 'x', 5, 'f', 'v') return all(redis.call('xrange', 'x', '-', '+'), redis.call('xread', 'streams', 'x', 0))
local t = {} for _, n in ipairs({1e15, 1e18, 1e19, 2^53, 2^62, 2^63, 0.1, 1/3, 1e-7, 1e21, 1e100, 1/0, -1/0, 1.5e-5}) do t[#t + 1] = redis.call('echo', n) end return t

-- Replies
return
return 1, 2
return {1, {err = 'x y'}, {ok = 'z'}, true, false, 3.9, -3.9, 'text', {{}}, nil, 4}
return {1e30, -1e30, 0/0, redis.call, cjson.null}
return {err = 'x'}
return {err = '-a\r\nb'}
return {err = 1, ok = 'a\nb\0c'}
return {{double = 1.5}, {double = 1e100}, {double = 1/0}, {double = '1'}}
return {{map = {a = 1, b = {2}}}, {set = {a = 1, b = false}}, {map = 1}}
return {{big_number = '12\n3'}, {verbatim_string = {format = 'md', string = 'a'}}, {verbatim_string = {}}}
redis.setresp(3) return {true, false}
return setmetatable({}, {__index = function() return 'x' end})

-- The redis table
return {redis.error_reply('x'), redis.error_reply('-X y\n'), redis.error_reply(''), redis.error_reply()}
return {redis.status_reply('a\nb'), redis.status_reply(1)}
return {redis.sha1hex(''), redis.sha1hex('abc'), redis.sha1hex(1), redis.sha1hex({})}
return redis.sha1hex()
return redis.setresp()
return redis.setresp(4)
return redis.log(1)
return redis.log('a', 'b')
return redis.log(9, 'b')
return redis.log(redis.LOG_DEBUG, 'a', 1)
return redis.set_repl()
return redis.set_repl(9)
return all(redis.set_repl(redis.REPL_ALL), redis.replicate_commands(), redis.breakpoint(), redis.debug())
return redis.acl_check_cmd()
return redis.acl_check_cmd('nope')
return redis.acl_check_cmd('get')
return redis.acl_check_cmd('get', 'a')
return {redis.REDIS_VERSION:sub(1, 4), math.floor(redis.REDIS_VERSION_NUM / 256), redis.LOG_WARNING, redis.REPL_REPLICA}

-- Lua's own libraries
math.randomseed(1) return all(math.random(100), math.random(5, 10), math.random())
math.randomseed(-7) return all(math.random(), math.random(-3, 3))
return math.random(0)
return math.random(2, 1)
return math.random(1, 2, 3)
return {tostring(math.sin(1)), tostring(math.log(10)), tostring(math.atan2(1, 2)), tostring(2^0.5), tostring(10^15), math.pow(2, 40), -7 % 3}
return all(tostring(nil), tostring(true), tostring(0/0), tostring(-1/0), tostring(1e14), tostring(cjson.null), tonumber('0x10'), tonumber(' 5 '), tonumber('z', 36), tonumber('1e'), ARGV[2] + 1)
return {tostring({}):match('^table: 0x%x+$') ~= nil, tostring(type):match('^function: ') ~= nil}
local t = {'b', 'a\0b', 'a\0a', 'B', '', 'a'} table.sort(t) return t
return all(('ab'):rep(3), ('ab'):rep(-1), ('%5s|%-5s|%.1s|%c|%%'):format('a', 'b', 'cd', 65), ('%q'):format('a\n\r\0"'))
return ('%d'):format()
return ('%y'):format(1)
return ('%100d'):format(1)
return ('%------d'):format(1)
return ('%s'):format({})
return ('a'):gsub('a', {a = {}})
return ('a'):gsub('a', true)
return all(('ab'):gsub('.', setmetatable({}, {__index = function(_, key) return key:upper() end})))
return all(pcall(string.gsub, 'a', 'a', function() error('inner', 0) end))
local next_value = coroutine.wrap(function() for i = 1, 3 do coroutine.yield(redis.call('incr', 'n')) end end) return {next_value(), next_value()}
return all(coroutine.resume(coroutine.create(function() error('inner', 0) end)))
local s = '' for i = 1, 5000 do s = s .. i end return redis.sha1hex(s)
local n = 0 for i = 1, 300000 do local t = {i, tostring(i)} n = n + #t[2] end return n

-- cjson
return cjson.encode()
return cjson.encode({[1] = 1, [100] = 2})
return cjson.encode({1, nil, 3, cjson.null, {}, {a = {}}, {[1.5] = 1}, {[0] = 1}})
return cjson.encode({[true] = 1})
return cjson.encode(type)
return cjson.encode(1/0)
return cjson.encode({1798877237123456, 0.1, 1e100, '\255/'})
local a = {} a[1] = a return cjson.encode(a)
return cjson.decode(('['):rep(1001))
return #cjson.encode(cjson.decode(('['):rep(1000) .. (']'):rep(1000)))
return cjson.decode('\0a')
return all(cjson.decode('[0x10, +1, 01, -inf, Infinity, 1e999, "\\u0000"]'))
local json = cjson.new() return all(json.encode_sparse_array(true), json.encode({[100] = 1}), json.encode_number_precision(3), json.encode(math.pi))
local json = cjson.new() return all(json.encode_invalid_numbers('null'), json.encode(1/0), json.encode_invalid_numbers(true), json.encode({0/0, -1/0}))
local json = cjson.new() json.decode_invalid_numbers(false) return all(select(2, pcall(json.decode, '01')), select(2, pcall(json.decode, 'inf')), select(2, pcall(json.decode, '+1')))
local json = cjson.new() json.decode_array_with_array_mt(true) return json.encode(json.decode('{"a":[],"b":{}}'))
local json = cjson.new() json.encode_max_depth(1) return json.encode({{}})
return cjson.new().encode_number_precision(15)
return cjson.new().encode_keep_buffer('x')
return cjson.new().decode_max_depth(1, 2)

-- cmsgpack
return cmsgpack.pack()
return cmsgpack.pack(nil, true, -1, 2^63, 0.5, 0.1, 1/0, type, {}, {1, nil, 3}, {a = 1}, ('x'):rep(70000):sub(1, 300))
local a = {} a[1] = a return cmsgpack.pack(a)
return all(cmsgpack.unpack(''))
return all(cmsgpack.unpack('\147\1\192\3\207\0\0\1\162\211\0\0\1\207\255\255\255\255\255\255\255\255'))
return all(cmsgpack.unpack_one('\1\2\3', 1))
return cmsgpack.unpack_one('\1', 2)
return cmsgpack.unpack_limit('\1', -1)
return cmsgpack.unpack('\129\192\1')
return cmsgpack.unpack('\221\255\255\255\255')

-- struct and bit
return all(struct.unpack('Bc0s', struct.pack('Bc0s', 2, 'ab', 'text')))
return struct.pack('c3', 'ab')
return struct.pack('i')
return struct.pack('i33', 1)
return struct.pack('!3i', 1)
return struct.pack('i99999999999', 1)
return struct.unpack('i', 'ab')
return struct.unpack('c0', 'ab')
return struct.unpack('s', 'ab')
return struct.unpack('b', 'ab', 0)
return all(struct.unpack('>i16', struct.pack('>i16', 5)))
return {bit.tohex(255), bit.tohex(255, -2), bit.tohex(1, -2147483648), bit.band(7, 6, 12), bit.tobit(2.5)}
return bit.band()
return bit.bor(1, 'x')

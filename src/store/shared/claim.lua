-- Stores each value whose key is free, and renews each that is there already.
--
-- KEYS: the records. ARGV: their lifetime in seconds, then a value for each.
-- Returns what the keys hold now.
local held = {}
for number, key in ipairs(KEYS) do
  local value = ARGV[number + 1]
  held[number] = redis.call('GET', key) or value
  -- A server that is out of memory refuses only a script's first write, and never EXPIRE. So a call
  -- that was admitted just before the server filled up is still recorded.
  if held[number] == value and redis.call('EXPIRE', key, ARGV[1]) == 0 then
    redis.call('SET', key, value, 'EX', ARGV[1])
  end
end
return held

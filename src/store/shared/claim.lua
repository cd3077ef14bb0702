-- Stores each value whose key is free, and renews each that is there already.
--
-- KEYS: the records. ARGV: their lifetime in seconds, then a value for each.
-- Returns what the keys hold now.
local held = {}
for number, key in ipairs(KEYS) do
  local value = ARGV[number + 1]
  held[number] = redis.call('GET', key) or value
  if held[number] == value then
    redis.call('SET', key, value, 'EX', ARGV[1])
  end
end
return held

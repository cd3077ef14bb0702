-- Counts one turn, unless the limit is reached.
--
-- KEYS: the count. ARGV: its lifetime in seconds, the limit.
-- Returns 1 if the turn was counted, or else 0.
local turns = tonumber(redis.call('GET', KEYS[1]) or 0)
if turns >= tonumber(ARGV[2]) then
  return 0
end
redis.call('SET', KEYS[1], turns + 1, 'EX', ARGV[1])
return 1

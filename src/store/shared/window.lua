-- The sliding window of ../window.rs, by the server's clock.
--
-- KEYS: the caller's window, the index of the meter's windows, the window that newcomers share
--       while the index is full.
-- ARGV: the limit, 1 to count the call or 0 to look only, the most windows in the index.
-- Returns 0 if the call is granted, or else the seconds to wait.
--
-- A window is a head (when the newest burst began, the calls in all bursts) and then the bursts,
-- newest first (when its last call came, its calls). Times are in microseconds.
local PAIR, PAIR_BYTES = '>dI4', 12
local SECOND = 1000000
local WINDOW = 60 * SECOND
local LIFETIME_SECONDS = 61

local key, index = KEYS[1], KEYS[2]
local limit, counts, most_windows = tonumber(ARGV[1]), ARGV[2] == '1', tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * SECOND + time[2]

local window = redis.call('GET', key)
-- The count must be the first write, since that is the only one which a full server refuses.
if not window and redis.call('ZCARD', index) >= most_windows then
  redis.call('ZREMRANGEBYSCORE', index, '-inf', now)
  if redis.call('ZCARD', index) >= most_windows then
    key, index = KEYS[3], nil
    window = redis.call('GET', key)
  end
end

local function burst(number)
  return struct.unpack(PAIR, window, number * PAIR_BYTES + 1)
end

local began, stored, bursts = 0, 0, 0
-- A clock that is set back a little stands still. One that is set back far starts a new window,
-- or callers would be locked out until it has caught up.
if window and burst(1) < now + WINDOW then
  began, stored = struct.unpack(PAIR, window)
  bursts = #window / PAIR_BYTES - 1
  now = math.max(now, (burst(1)))
end

-- Drops the bursts that have passed, and finds those that must pass before there is room.
local calls, free_at = stored, nil
while bursts > 0 do
  local last, size = burst(bursts)
  if last + WINDOW > now then
    if calls < limit then
      break
    end
    free_at = last + WINDOW
  end
  calls, bursts = calls - size, bursts - 1
end
if free_at then
  return math.ceil((free_at - now) / SECOND)
end
if not counts then
  return 0
end

if now < began + SECOND then
  local _, size = burst(1)
  redis.call('SETRANGE', key, 0, struct.pack(PAIR .. PAIR, began, stored + 1, now, size + 1))
else
  local older = string.sub(window or '', PAIR_BYTES + 1, (bursts + 1) * PAIR_BYTES)
  redis.call('SET', key, struct.pack(PAIR .. PAIR, now, calls + 1, now, 1) .. older, 'EX', LIFETIME_SECONDS)
  if index then
    redis.call('ZREMRANGEBYSCORE', index, '-inf', now)
    redis.call('ZADD', index, now + LIFETIME_SECONDS * SECOND, key)
    redis.call('EXPIRE', index, LIFETIME_SECONDS)
  end
end
return 0

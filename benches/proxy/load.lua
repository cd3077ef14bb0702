-- For wrk. Arguments: a file that holds the body, a token or "none", and how many numbered peers take turns.
local requests, turn = {}, 0

function init(arguments)
  local body, token, peers = io.open(arguments[1]):read("*a"), arguments[2], tonumber(arguments[3])
  for peer = 0, math.max(peers - 1, 0) do
    local headers = { ["Content-Type"] = "application/json", ["A2A-Version"] = "1.0" }
    if token ~= "none" then headers["Authorization"] = "Bearer " .. token .. (peers > 0 and peer or "") end
    requests[peer + 1] = wrk.format("POST", nil, headers, body)
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  print(string.format("%d %d %d", summary.requests, errors.status, broken))
end

-- wrk script. Each request has its own pod and its own order of node names.
--
-- The file named by the first argument holds the body on its first line, with ~placeholders~, and
-- a shuffled list of names on each further line. A request cuts one such list at a random place and
-- swaps the halves: a full shuffle in Lua would make wrk the bottleneck.

local pieces, orders = {}, {}
local serial, shapes, head

function init(args)
  local lines = io.lines(args[1])
  for piece in (lines() .. "~"):gmatch("([^~]*)~") do pieces[#pieces + 1] = piece end
  for order in lines do orders[#orders + 1] = order end
  serial, shapes = tonumber(args[2]), tonumber(args[3])
  math.randomseed(serial)
  head = "POST " .. wrk.path .. " HTTP/1.1\r\nHost: " .. wrk.headers["Host"]
    .. "\r\nContent-Type: application/json\r\nContent-Length: "
end

local function names()
  local order = orders[math.random(#orders)]
  local cut = order:find(",", math.random(#order), true) or order:find(",", 1, true)
  return order:sub(cut + 1) .. "," .. order:sub(1, cut - 1)
end

function request()
  serial = serial + 1
  local shape = shapes > 0 and serial % shapes or serial
  local values = {
    serial = string.format("%012d", serial),
    cpu = string.format("%dm", 100 + shape * 50 % 1901),
    memory = string.format("%dKi", 262144 + shape % 16777216),
    names = #orders > 0 and names(),
  }
  local parts, length = { head, 0, "\r\n\r\n" }, 0
  for index, piece in ipairs(pieces) do
    parts[index + 3] = index % 2 == 0 and values[piece] or piece
    length = length + #parts[index + 3]
  end
  parts[2] = length
  return table.concat(parts)
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"requests":%d,"microseconds":%d,"bytes":%d,"p99":%d,"errors":%d}',
    summary.requests, summary.duration, summary.bytes, latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout))
end

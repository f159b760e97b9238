-- Spends one call from every budget in KEYS, or from none, by the generic cell rate algorithm.
-- ARGV holds each budget's interval and burst. A key holds the time at which its budget is whole
-- again, and expires then. Times are in microseconds.
-- Returns the longest wait and the index, from zero, of its budget. No wait means spent.
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local debts, longest, exhausted = {}, 0, 0

for i, key in ipairs(KEYS) do
  local interval, burst = tonumber(ARGV[2 * i - 1]), tonumber(ARGV[2 * i])
  debts[i] = math.max((tonumber(redis.call('GET', key)) or 0) - now, 0) + interval
  local wait = debts[i] - interval * burst
  if wait > longest then
    longest, exhausted = wait, i - 1
  end
end

if longest == 0 then
  for i, key in ipairs(KEYS) do
    redis.call('SET', key, string.format('%.0f', now + debts[i]), 'PX', math.ceil(debts[i] / 1000))
  end
end
return {longest, exhausted}

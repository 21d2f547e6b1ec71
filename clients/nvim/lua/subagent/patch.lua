-- Where a line of a patch is in the agent's files.

local ESCAPES = { a = "\a", b = "\b", t = "\t", n = "\n", v = "\v", f = "\f", r = "\r" }

local M = {}

-- Git ends a name that has a space with a tab, and quotes an unusual one as C does.
local function path_of(name)
  name = name:gsub("\t$", "")
  local quoted = name:match('^"(.*)"$')
  if quoted then
    local escape = vim.lpeg.P("\\") / "" * (
      vim.lpeg.R("03") * vim.lpeg.R("07") * vim.lpeg.R("07") / function(octal)
        return string.char(tonumber(octal, 8))
      end + vim.lpeg.P(1) / ESCAPES
    )
    name = vim.lpeg.Cs((escape + 1) ^ 0):match(quoted)
  end
  return name:match("^[^/]*/(.*)")
end

--- For the rows `first` to `last`: { path, line, endLine, lineText } in the first file that they
--- touch, { path, removed } if they hold only removed lines, or nil for headers alone.
function M.place(rows, first, last)
  local in_header, path, number, place
  for row = 1, last do
    local content, mark = rows[row], rows[row]:sub(1, 1)
    in_header = vim.startswith(content, "diff ") or in_header and mark ~= "@"
    if in_header and place then
      break
    elseif in_header then
      local name = content:match("^%-%-%- (.*)") or content:match("^%+%+%+ (.*)")
      path = name and name ~= "/dev/null" and path_of(name) or path
    elseif mark == "@" then
      number = tonumber(content:match("^@@ %-%S+ %+(%d+)"))
    elseif mark == "-" and row >= first then
      place = place or { path = path, removed = content:sub(2) }
    elseif mark == "+" or mark == " " then
      if row >= first then
        place = place and place.line and place or { path = path, line = number, lineText = content:sub(2) }
        place.endLine = number
      end
      number = number + 1
    end
  end
  return place
end

return M

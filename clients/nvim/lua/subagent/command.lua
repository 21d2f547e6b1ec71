-- Reads and completes `:[range]Subagent {verb} [++option ...] [text]`.

local task = require("subagent.task")
local verbs = require("subagent.verbs")

local TAKES_TEXT = { run = true, steer = true, resume = true, comment = true }

local M = {}

local function options_of(verb)
  if verb == "run" then
    return { "++quiet", "++type", "++type=", "++worktree", "++merge", "++fix" }
  elseif verb == "merge" then
    return { "++cancel", "++fix", "++squash" }
  end
  return TAKES_TEXT[verb] and { "++agent=" } or {}
end

local function verb_names()
  return vim.fn.sort(vim.tbl_keys(verbs))
end

local function selection(first, last, cwd)
  local body = table.concat(vim.api.nvim_buf_get_lines(0, first - 1, last, true), "\n")
  local fence = "```"
  for ticks in body:gmatch("```+") do
    fence = #ticks >= #fence and ticks .. "`" or fence
  end
  local path = vim.api.nvim_buf_get_name(0)
  path = vim.startswith(path, cwd .. "/") and path:sub(#cwd + 2) or path
  local source = path == "" and "An unnamed buffer" or path .. (vim.bo.modified and " (unsaved)" or "")
  return ("%s, lines %d-%d:\n%s%s\n%s\n%s"):format(source, first, last, fence, vim.bo.filetype, body, fence)
end

function M.execute(command)
  task.run(function()
    local verb, rest = command.args:match("^%s*(%S*)%s*(.*)")
    verb = verb ~= "" and verb or command.range > 0 and "run" or "pick"
    if not verbs[verb] then
      task.fail(("There is no verb %q. Use one of: %s."):format(verb, table.concat(verb_names(), ", ")))
    end
    local options = {}
    while vim.startswith(rest, "++") do
      local name, equals, value, after = rest:match("^%+%+([^%s=]*)(=?)(%S*)%s*(.*)")
      if not vim.tbl_contains(options_of(verb), "++" .. name .. equals) then
        task.fail(("%s takes no ++%s%s. See :help :Subagent"):format(verb, name, equals))
      end
      options[name], rest = equals == "" or value, after
    end
    local cwd = vim.fn.getcwd()
    local named = options.agent or not TAKES_TEXT[verb] and rest ~= "" and vim.trim(rest)
    verbs[verb]({
      text = rest,
      options = options,
      selection = command.range > 0 and selection(command.line1, command.line2, cwd) or nil,
      agent = named or vim.b.subagent_id,
      cwd = cwd,
      rows = { first = command.line1, last = command.line2 },
    })
  end)
end

function M.complete(lead, line)
  local verb = line:match("Sub%a*%s+(%S+)%s")
  return vim.tbl_filter(function(word)
    return vim.startswith(word, lead)
  end, verb and options_of(verb) or verb_names())
end

return M

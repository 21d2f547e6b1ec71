-- Records and messages as plain text.

local P, R = vim.lpeg.P, vim.lpeg.R
local MORE = R("\128\191")
local CHARACTER = R("\0\127")
  + R("\194\223") * MORE
  + (P("\224") * R("\160\191") + P("\237") * R("\128\159") + R("\225\236", "\238\239") * MORE) * MORE
  + (P("\240") * R("\144\191") + P("\244") * R("\128\143") + R("\241\243") * MORE) * MORE * MORE
local UTF8 = vim.lpeg.Cs((CHARACTER + P(1) / "?") ^ 0)

local M = {}

--- Bytes that are no UTF-8, which JSON cannot carry, become question marks.
function M.utf8(bytes)
  return UTF8:match(bytes)
end

function M.lines(text)
  return vim.split(text, "\r?\n")
end

--- One short line, with its control characters spelled out.
function M.line(text, limit)
  limit = limit or 200
  local flat = vim.trim((text:sub(1, limit * 8):gsub("[%s%z]+", " ")))
  local short = vim.fn.strcharpart(flat, 0, limit)
  return vim.fn.strtrans(short) .. (#short < #flat and "…" or "")
end

function M.title(record)
  return M.line(record.name or record.description, 50)
end

function M.status(record)
  return record.status .. (record.reason and (" (%s)"):format(record.reason) or "")
end

function M.count(number, noun)
  return ("%d %s%s"):format(number, noun, number == 1 and "" or "s")
end

function M.has_landed(record)
  return vim.tbl_contains({ "merged", "pushed" }, record.landing and record.landing.state)
end

local function landing(record)
  local state = record.landing and record.landing.state
  return state and " · " .. (state == "queued" and "in the merge queue" or state) or ""
end

local function next_try(retry)
  return ("next try %s: %s"):format(os.date("%H:%M:%S", math.floor(retry.at / 1000)), M.line(retry.cause))
end

function M.inbox_item(item)
  return ("%s · %s · %s"):format(item.kind, M.title(item), M.line(item.summary, 100))
end

function M.summary(record)
  local cost = record.usage.costUsd and (" · $%.2f"):format(record.usage.costUsd) or ""
  local notes = #(record.notes or {}) > 0 and " · " .. M.count(#record.notes, "note") or ""
  return ("%s · %s · %s · turn %d%s · %s"):format(
    M.status(record) .. landing(record) .. notes, M.title(record), M.line(record.type), record.turnCount, cost, record.id:sub(1, 6)
  ) .. (record.retry and " · " .. next_try(record.retry) or "")
end

local function patched_paths(patch)
  local paths = {}
  for kind, path in patch:gmatch("\n%*%*%* (%a+ %a+): *([^\r\n]+)") do
    if kind == "Move to" or kind:match(" File$") then
      paths[#paths + 1] = path
    end
  end
  return #paths > 0 and table.concat(paths, ", ") or nil
end

local function tool_call(call)
  local arguments = call.arguments
  local subject = arguments.command or arguments.pattern or arguments.path
  if call.name == "apply_patch" and type(arguments.input) == "string" then
    subject = patched_paths(arguments.input)
  end
  return "● " .. M.line(call.name .. " " .. (type(subject) == "string" and subject or vim.json.encode(arguments)))
end

--- A message of the transcript, as lines.
function M.message(message)
  if message.role == "toolResult" then
    return { (message.isError and "  ✗ " or "  └ ") .. M.line(message.content, 120) }
  end
  local lines = { "" }
  if message.role == "user" then
    for _, line in ipairs(M.lines(message.content)) do
      table.insert(lines, "> " .. line)
    end
    return lines
  end
  for _, block in ipairs(message.content) do
    if block.type == "text" then
      vim.list_extend(lines, M.lines(block.text))
    elseif block.type == "toolCall" then
      table.insert(lines, tool_call(block))
    end
  end
  return lines
end

--- What to say under the transcript, if anything. `asked` counts its family's open approvals.
function M.footer(record, asked, checking)
  if record.status == "running" and asked == 0 then
    return checking and "── running the check: " .. M.line(record.check.command) or nil
  end
  local parts = { "── " .. M.status(record) .. landing(record) .. (record.partial and ": this is no final answer" or "") }
  if record.reason == "approval" then
    table.insert(parts, "ga shows the request.")
  elseif asked > 0 then
    table.insert(parts, "A subagent needs approval. ga shows the request.")
  elseif record.engineWait then
    table.insert(parts, "Waiting for the engine: " .. record.engineWait)
  elseif record.retry then
    table.insert(parts, "Waiting for the provider, " .. next_try(record.retry))
  elseif record.question then
    vim.list_extend(parts, { record.question.text, "gs answers." })
  elseif M.has_landed(record) then
    table.insert(parts, ("Its changes are on %s."):format(record.landing.url or record.landing.into))
  elseif record.worktree and record.worktree.branch then
    table.insert(parts, ("Its changes are on %s. gd shows them."):format(record.worktree.branch))
    vim.list_extend(parts, { record.landing and record.landing.reason })
  end
  if record.check and record.check.passed then
    table.insert(parts, "The check passed: " .. M.line(record.check.command))
  end
  vim.list_extend(parts, { record.error })
  return table.concat(vim.list_extend(parts, record.notes or {}), "\n")
end

return M

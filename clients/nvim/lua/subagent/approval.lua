-- Shows a request in full, and takes the person's decision on it.

local daemon = require("subagent.daemon")
local task = require("subagent.task")
local text = require("subagent.text")
local ui = require("subagent.ui")

local HOW = {
  network = "with the network",
  unsandboxed = "outside the sandbox",
  commit = "with the right to commit in the checkout",
}
-- Without a prefix, a grant of these covers any command or action.
local BROAD = { network = true, unsandboxed = true, runner = true }

--- What is asked for, and what a grant without a prefix would cover. Names are never shortened.
local function wording(approval)
  if approval.path then
    local path = vim.fn.strtrans(approval.path) .. " and all below it"
    return "read " .. path, "reading " .. path
  elseif approval.host then
    local host = vim.fn.strtrans(approval.host)
    return (approval.permission == "host" and "let this reach " or "fetch this from ") .. host, "reaching " .. host
  elseif approval.permission == "runner" then
    return "do this, in its runner", "all that its runner asks"
  elseif approval.permission == "rule" then
    return "make this call, which needs your consent each time"
  end
  local how = HOW[approval.permission] or ("(" .. text.line(approval.permission) .. ")")
  return "run this " .. how, "any command " .. how
end

local function show(approval, prefix)
  local buffer
  local function respond(response)
    daemon.call("approvals.respond", vim.tbl_extend("error", { approvalId = approval.approvalId }, response))
    if vim.api.nvim_buf_is_valid(buffer) then
      vim.api.nvim_buf_delete(buffer, {})
    end
  end

  local function approve(response)
    return function()
      if math.max(vim.fn.line("w$"), vim.fn.line(".")) < vim.fn.line("$") then
        vim.cmd.normal({ vim.keycode("<C-f>"), bang = true })
        return ui.notify("Not yet: read the request to its end.")
      end
      task.run(respond, response)
    end
  end

  local function deny()
    vim.ui.input({ prompt = "Why not (optional): " }, function(why)
      if why then
        task.run(respond, { decision = "deny", message = why ~= "" and why or nil })
      end
    end)
  end

  local function edit_prefix()
    vim.ui.input({ prompt = "The first words of the commands to allow: ", default = prefix }, function(typed)
      if typed and vim.trim(typed) ~= "" and vim.api.nvim_buf_is_valid(buffer) then
        vim.api.nvim_buf_delete(buffer, {})
        show(approval, vim.trim(typed))
      end
    end)
  end

  local wish, covered = wording(approval)
  local lines = { "It asks to " .. wish .. ".", "Its reason: " .. text.line(approval.why, 500), "" }
  for line in vim.gsplit(approval.command, "\n", { plain = true }) do
    table.insert(lines, "    " .. line)
  end
  table.insert(lines, "")

  local keys = { gn = deny }
  local function offer(key, label, response)
    keys[key] = approve(response)
    table.insert(lines, ("── %s %s"):format(key, label))
  end
  local is_broad = BROAD[approval.permission] and not approval.host
  offer("gy", "approve once", { decision = "once" })
  if covered and (prefix or not is_broad) then
    local narrow = prefix and ("commands that start with `%s` %s"):format(vim.fn.strtrans(prefix), HOW[approval.permission])
    offer("gA", "for this agent: " .. (narrow or covered), { decision = "agent", prefix = prefix })
    offer("gP", "for this project: " .. (narrow or covered), { decision = "project", prefix = prefix })
  end
  if is_broad then
    offer("gY", "for this agent: " .. covered, { decision = "agent" })
  else
    keys.gY = keys.gA
  end
  keys.ge = prefix and edit_prefix
  table.insert(lines, "── " .. (prefix and "ge another prefix · " or "") .. "gn deny · q decide later")
  buffer = ui.open({
    name = approval.agentId .. "/approval",
    agent = approval.agentId,
    title = ("Agent %s asks to %s"):format(approval.agentId:sub(1, 6), text.line(wish)),
    lines = lines,
    filetype = "subagent",
    keys = keys,
  })
  vim.api.nvim_win_set_height(0, vim.api.nvim_win_text_height(0, {}).all + 1)
end

return function(approval)
  show(approval, approval.prefix)
end

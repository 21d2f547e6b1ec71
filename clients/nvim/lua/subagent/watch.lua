-- Keeps track of the active agents, for notices and the statusline.

local daemon = require("subagent.daemon")
local task = require("subagent.task")
local text = require("subagent.text")
local ui = require("subagent.ui")

local EVENTS = { "created", "resumed", "started", "updated", "completed", "failed" }
local GATHER_MS = 20
local MOST_NOTICES = 3

local M = { ACTIVE = { "running", "waiting", "queued" } }

local active, adopted, notices = {}, {}, {}
local seq, store_id, connected, refreshing
local line = ""

local function is_relevant(record, cwd)
  return adopted[record.id] or vim.startswith(cwd .. "/", record.project .. "/")
end

local function refresh()
  refreshing = false
  local cwd, counts, parts = vim.fn.getcwd(), {}, {}
  for _, record in pairs(active) do
    if is_relevant(record, cwd) then
      counts[record.status] = (counts[record.status] or 0) + 1
    end
  end
  for _, status in ipairs(M.ACTIVE) do
    vim.list_extend(parts, { counts[status] and counts[status] .. " " .. status })
  end
  local before = line
  line = #parts > 0 and not connected and "daemon away" or table.concat(parts, ", ")
  if line ~= before then
    vim.cmd.redrawstatus({ bang = true })
  end
  local due = notices
  notices = {}
  if #due > MOST_NOTICES then
    due = { { ("%d agents ended or need you. :Subagent lists them."):format(#due), "WARN" } }
  end
  for _, notice in ipairs(due) do
    vim.cmd.redraw() -- two messages in a row would also prompt
    ui.notify(unpack(notice))
  end
end

local function refresh_soon()
  if not refreshing then
    refreshing = true
    vim.defer_fn(refresh, GATHER_MS)
  end
end

local function notification_for(record)
  local title, id = text.title(record), record.id:sub(1, 6)
  if record.reason == "approval" then
    return ui.fit_to_width("“%s” needs approval: :Subagent approve " .. id, title), "WARN"
  elseif record.question then
    return ui.fit_to_width("“%s” :Subagent steer ++agent=" .. id, record.question.text), "WARN"
  elseif record.status == "completed" then
    return ui.fit_to_width("“%s” completed.", title), "INFO"
  elseif not vim.tbl_contains(M.ACTIVE, record.status) then
    return ui.fit_to_width("“%s” ended: " .. text.status(record), title), "WARN"
  end
end

local function update_record(record, may_notify)
  adopted[record.id] = adopted[record.id] or adopted[record.parentId]
  local message, level = notification_for(record)
  local before = active[record.id]
  local is_new = message and message ~= (before and notification_for(before))
  if may_notify and is_new and is_relevant(record, vim.fn.getcwd()) then
    table.insert(notices, { message, level })
  end
  active[record.id] = vim.tbl_contains(M.ACTIVE, record.status) and record or nil
  refresh_soon()
end

local function on_event(event)
  seq = event.seq
  -- An ended agent's record is also updated when it is merged, which is no news.
  update_record(event.data, event.event ~= "subagents:updated" or active[event.id])
end

local function list(connection)
  local first, cursor
  active = {}
  repeat
    local page = connection:call("agents.list", { status = M.ACTIVE, limit = 1000, cursor = cursor })
    for _, record in ipairs(page.agents) do
      update_record(record, true)
    end
    first, cursor = first or page.seq, page.cursor
  until not cursor
  seq, store_id = first, connection.hello.storeId
end

daemon.attach(function(connection)
  connected = connection ~= nil
  refresh_soon()
  local function subscribe()
    connection:subscribe({ after = seq, storeId = store_id, events = EVENTS }, on_event)
  end
  if connected and not (seq and task.allow({ "wrongStore", "badCursor", "cursorTooOld" }, subscribe)) then
    list(connection)
    subscribe()
  end
end)

vim.api.nvim_create_autocmd("DirChanged", {
  group = vim.api.nvim_create_augroup("subagent.watch", {}),
  callback = refresh_soon,
})

--- Tell of this agent wherever the editor's folder is.
function M.adopt(id)
  adopted[id] = true
  refresh_soon()
end

--- Like "2 running, 1 queued", or empty. It only returns a stored string.
function M.statusline()
  return line
end

return M

-- An agent's conversation, live in a buffer.
--
-- The first `fixed` lines are the stored transcript, which events only prompt us to read further.
-- The lines after `tail` are the answer under way, or else the agent's state. Between the two, a
-- streamed answer stays until its stored copy arrives.

local daemon = require("subagent.daemon")
local task = require("subagent.task")
local text = require("subagent.text")
local ui = require("subagent.ui")

local KEYS = { gs = "steer", gx = "stop", gr = "resume", ga = "approve", gd = "diff", gm = "merge", gu = "undo", gD = "discard" }
local VOIDS_THE_ANSWER = { "retrying", "model_changed", "completed", "failed" }
local APPROVALS = { "approval_requested", "approval_answered" }
local CHECKS = { "check_started", "checked", "completed", "failed" }

local View = {}
View.__index = View

function View:replace(first, last, lines)
  ui.edit(self.buffer, function()
    vim.api.nvim_buf_set_lines(self.buffer, first, last, true, lines)
  end)
end

function View:set_tail(content)
  self:replace(self.tail, -1, content and text.lines("\n" .. content) or {})
end

function View:stream(delta)
  if delta.offset == 0 then
    self.streaming = true
    self:set_tail(delta.text)
  elseif self.streaming then
    local last = vim.api.nvim_buf_get_lines(self.buffer, -2, -1, true)[1]
    local lines = text.lines(delta.text)
    lines[1] = last .. lines[1]
    self:replace(-2, -1, lines)
  end
end

function View:add(page)
  local lines = {}
  for _, message in ipairs(page.messages) do
    vim.list_extend(lines, text.message(message))
  end
  self:replace(self.fixed, self.tail, lines)
  self.fixed = self.fixed + #lines
  self.tail, self.count, self.seq = self.fixed, self.count + #page.messages, page.seq
end

function View:read(connection)
  local record = connection:call("agents.get", { id = self.id })
  local asked = connection:call("approvals.list", { id = self.id }).approvals
  repeat
    local page = connection:call("agents.transcript", { id = self.id, cursor = self.count })
    if self.closed then
      return
    end
    self:add(page)
  until not page.cursor
  vim.b[self.buffer].subagent_title = text.summary(record)
  if not self.streaming then
    self:set_tail(text.footer(record, #asked, self.checking))
  end
  vim.cmd.redrawstatus({ bang = true })
end

--- One read at a time, however many events ask for one.
function View:sync()
  self.stale = true
  if self.reading then
    return
  end
  self.reading = true
  while self.stale and self.connection and not self.closed do
    self.stale = false
    local ok, fault = pcall(self.read, self, self.connection)
    if not ok and self.connection and not self.closed then
      self:set_tail("── " .. (fault.message or fault))
    end
  end
  self.reading = false
end

function View:on_event(event)
  local name = event.event:gsub("^subagents:", "")
  if name == "delta" then
    return event.data.kind == "text" and self:stream(event.data)
  end
  local said = name == "message" and event.data.origin == "model"
  if self.streaming and (said or vim.tbl_contains(VOIDS_THE_ANSWER, name)) then
    self.streaming = false
    if said and event.seq > self.seq then
      self.tail = vim.api.nvim_buf_line_count(self.buffer)
    else
      self:set_tail(nil)
    end
  end
  self:on_check(event)
end

function View:on_check(event)
  if vim.tbl_contains(CHECKS, (event.event:gsub("^subagents:", ""))) then
    self.checking = event.event == "subagents:check_started"
  end
  self:refresh()
end

function View:refresh()
  task.run(self.sync, self)
end

function View:subscribe(connection, params, listener)
  local _, unsubscribe = connection:subscribe(params, function(event)
    return self.closed or listener(self, event)
  end)
  table.insert(self.undo, unsubscribe)
  if self.closed then
    unsubscribe()
  end
end

function View:connect(connection)
  self.connection, self.streaming, self.checking, self.undo = connection, false, false, {}
  if not connection then
    return self:set_tail("── The daemon went away. This goes on when it is back.")
  end
  self:subscribe(connection, { id = self.id, deltas = true }, self.on_event)
  self:subscribe(connection, { events = APPROVALS }, self.refresh)
  -- Only past events tell of a check that is already under way.
  task.allow({ "cursorTooOld" }, self.subscribe, self, connection, { id = self.id, after = 0, events = CHECKS }, self.on_check)
  self:sync()
end

return function(record)
  local view = setmetatable({ id = record.id, fixed = 1, tail = 1, count = 0, seq = 0, undo = {} }, View)
  view.buffer = ui.open({
    name = record.id,
    agent = record.id,
    title = text.summary(record),
    lines = { "── gs steer · gx stop · gr resume · ga approve · gd diff · gm merge · q close" },
    filetype = "subagent",
    keys = ui.verb_keys(KEYS),
  })
  local detach = daemon.attach(function(connection)
    view:connect(connection)
  end)
  vim.api.nvim_create_autocmd("BufUnload", {
    buffer = view.buffer,
    once = true,
    callback = function()
      view.closed = true
      detach()
      for _, unsubscribe in ipairs(view.undo) do
        unsubscribe()
      end
    end,
  })
end

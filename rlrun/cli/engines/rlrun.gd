# Lets rlrun train in a game, for Godot 3 and 4. Attach it to a node of a scene for training.
# Each child of that node is an arena, which is one copy of the game, and has these methods:
#
#   begin_episode(episode_seed)  Starts anew. It draws all chance from a generator of its own.
#   take_action(action)          Gets one of the ids in Actions, or with Axes an array from -1 to 1.
#   advance(delta)               Optional. It is called in each physics frame while an action lasts.
#   observe()                    Gives the answer, with the reward since the last action:
#                                {"State": [0.5, 2], "Actions": [0, 1], "Reward": 0, "Done": false}
#
# An arena must stand still from observe until its next action, since it may have to wait.
extends Node

const FRAMES_BETWEEN_TRIES = 30

var port = 7450  # env.port. RLRUN_PORT takes its place where rlrun starts the game.
var frames_per_action = 4  # With 0, a move is answered at once, as in a board game.

var _is_godot_3 = Engine.get_version_info()["major"] == 3
var _is_started_by_rlrun = OS.has_environment("RLRUN_PORT")
var _json = Engine.get_singleton("JSON") if _is_godot_3 else ClassDB.call("instantiate", "JSON")
var _peer = null
var _is_connected = false
var _frames_until_try = 0
var _unread = ""
var _is_list = false
var _requests = []  # One for each arena, until they are answered.
var _acting = []
var _frames_left = 0


func _physics_process(delta):
	if _frames_left == 0:
		_answer()
		_receive()
	if _frames_left > 0:
		_frames_left -= 1
		for arena in _acting:
			if arena.has_method("advance"):
				arena.advance(delta)
	else:
		_answer()


func _receive():
	if _connect() and _peer.get_available_bytes() > 0:
		_unread += _peer.get_utf8_string(_peer.get_available_bytes())
	if _unread.ends_with("\n"):
		_begin(_json.parse(_unread).result if _is_godot_3 else _json.parse_string(_unread))
		_unread = ""
	elif _is_started_by_rlrun:
		OS.delay_usec(100)  # Under --fixed-fps, idle frames would take a whole core.


func _begin(message):
	_is_list = message is Array
	_requests = message if _is_list else [message]
	_acting = []
	if len(_requests) > get_child_count():
		push_error("rlrun asks for %d arenas, and there are %d" % [len(_requests), get_child_count()])
		_requests = []
		get_tree().quit()
	for index in range(len(_requests)):
		var request = _requests[index]
		if request == null:
			continue
		var arena = get_child(index)
		if request.has("Reset"):
			arena.begin_episode(int(request["Reset"]))
		else:
			var action = request.get("SelectedAction", request.get("Axes"))
			arena.take_action(int(action) if action is float else action)
			_acting.append(arena)
	_frames_left = frames_per_action if len(_acting) > 0 else 0


func _answer():
	if len(_requests) == 0:
		return
	var answers = []
	for index in range(len(_requests)):
		answers.append(null if _requests[index] == null else get_child(index).observe())
	_requests = []
	var line = _json.call("print" if _is_godot_3 else "stringify", answers if _is_list else answers[0])
	line += "\n"
	_peer.put_data(line.to_utf8() if _is_godot_3 else line.to_utf8_buffer())


# Says whether rlrun is connected. Where it is not, this tries again now and then.
func _connect():
	if _peer == null:
		_frames_until_try -= 1
		if _frames_until_try < 0:
			_frames_until_try = FRAMES_BETWEEN_TRIES
			_peer = StreamPeerTCP.new()
			var number = int(OS.get_environment("RLRUN_PORT")) if _is_started_by_rlrun else port
			_peer.connect_to_host("127.0.0.1", number)
		return false
	if not _is_godot_3:
		_peer.poll()
	var status = _peer.get_status()
	if status == StreamPeerTCP.STATUS_CONNECTED and not _is_connected:
		_peer.set_no_delay(true)
	_is_connected = status == StreamPeerTCP.STATUS_CONNECTED
	if not _is_connected and status != StreamPeerTCP.STATUS_CONNECTING:
		_peer = null
		_unread = ""
		if _is_started_by_rlrun:
			get_tree().quit()
	return _is_connected

# The scene that ships: the exported bot plays 50 episodes, and the game prints their mean return.
extends Node

const Arena = preload("res://arena.gd")
const EPISODES = 50
const FRAMES_PER_ACTION = 4

var _bot = load("res://bot.gd")
var _arena = Arena.new()
var _frame = 0
var _episodes = 0
var _caught = 0


func _ready():
	_arena.scale = Vector2(4, 4)
	add_child(_arena)
	_arena.begin_episode(randi())


func _physics_process(delta):
	if _frame % FRAMES_PER_ACTION == 0:
		var seen = _arena.observe()
		_caught += seen["Reward"]
		if seen["Done"]:
			_end_episode()
			return
		_arena.take_action(_bot.choose(seen["State"], seen["Actions"]))
	_arena.advance(delta)
	_frame += 1


func _end_episode():
	_episodes += 1
	_arena.begin_episode(randi())
	if _episodes == EPISODES:
		print("mean return: ", _caught / float(EPISODES))
		get_tree().quit()

# One copy of Coins: a basket catches five falling coins. Each can be reached, so the best return is 5.
extends Node2D

const LEFT = 1
const STAY = 0
const RIGHT = 2
const COINS = 5
const SIZE = 190  # pixels. Places go from 0 to 1.
const SPEED = 1.5
const FALL_SECONDS = 0.8
const REACH = 0.1

var _dice = RandomNumberGenerator.new()
var _basket = _add_box(Vector2(2 * REACH * SIZE, 10), Color(0.3, 0.6, 0.9))
var _coin = _add_box(Vector2(10, 10), Color(1, 0.8, 0.2))
var _direction = 0
var _coins_left = 0
var _reward = 0


func begin_episode(episode_seed):
	_dice.seed = episode_seed
	_basket.position = Vector2(SIZE / 2.0, SIZE)
	_coins_left = COINS
	_reward = 0
	_drop_coin()


func take_action(action):
	_direction = int(action == RIGHT) - int(action == LEFT)
	_reward = 0


func advance(delta):
	_basket.position.x = clamp(_basket.position.x + _direction * SPEED * SIZE * delta, 0, SIZE)
	_coin.position.y += SIZE * delta / FALL_SECONDS
	if _coin.position.y >= SIZE and _coins_left > 0:
		_reward += int(abs(_coin.position.x - _basket.position.x) <= REACH * SIZE)
		_coins_left -= 1
		_drop_coin()


func observe():
	var to_coin = (_coin.position - _basket.position) / SIZE
	var actions = [STAY]
	if _basket.position.x > 0:
		actions.append(LEFT)
	if _basket.position.x < SIZE:
		actions.append(RIGHT)
	var state = [to_coin.x, to_coin.y, _coins_left]
	return {"State": state, "Actions": actions, "Reward": _reward, "Done": _coins_left == 0}


func _drop_coin():
	_coin.position = Vector2(_dice.randf() * SIZE, 0)


func _add_box(size, colour):
	var box = Polygon2D.new()
	box.polygon = [Vector2(0, 0), Vector2(size.x, 0), size, Vector2(0, size.y)]
	box.offset = -size / 2
	box.color = colour
	add_child(box)
	return box

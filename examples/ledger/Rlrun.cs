// Lets a game log its episodes for rlrun, and be trained live. It needs C# 7.3 and the base library alone.
using System;
using System.Collections.Generic;
using System.Globalization;
using System.IO;
using System.Linq;
using System.Text;

namespace Rlrun
{
    /// <summary>What the game shows after a reset or an action.</summary>
    public struct Answer
    {
        /// <summary>Always as many numbers. With Done, this and Actions may be null.</summary>
        public float[] State;
        /// <summary>The ids of the actions that are legal now.</summary>
        public ulong[] Actions;
        /// <summary>With continuous controls, in place of Actions: how many there are.</summary>
        public int? Axes;
        /// <summary>What the last action earned.</summary>
        public float Reward;
        /// <summary>Done ends an episode for good. Truncated cuts off one that could have gone on.</summary>
        public bool Done, Truncated;
        /// <summary>In a turn-based game: whose turn it is now, from 0.</summary>
        public int? Player;
        /// <summary>In a turn-based game, in place of Reward: what the last action earned each player.</summary>
        public float[] Rewards;
        /// <summary>In a turn-based game: the id that the game's own bot would take now.</summary>
        public ulong? Suggested;
        /// <summary>With Done or Truncated: the numbers for log.info, and is_success as 1 or 0. It may be null.</summary>
        public IDictionary<string, double> Info;
    }

    public static class Live
    {
        /// <summary>
        /// Answers rlrun until it closes stdin. <c>reset</c> begins the episode of a seed, and <c>step</c> takes an id.
        /// What the game prints meanwhile goes to stderr, and so to the run's game.log.
        /// </summary>
        public static void Serve(Func<int, Answer> reset, Func<ulong, Answer> step) =>
            ServeWith(reset, value => step(ulong.Parse(value, CultureInfo.InvariantCulture)));

        /// <summary>As Serve, for a game with Axes. <c>step</c> takes a number from -1 to 1 for each.</summary>
        public static void ServeAxes(Func<int, Answer> reset, Func<float[], Answer> step) =>
            ServeWith(reset, value => step(
                value.Trim('[', ']').Split(',').Select(axis => float.Parse(axis, CultureInfo.InvariantCulture)).ToArray()));

        static void ServeWith(Func<int, Answer> reset, Func<string, Answer> step)
        {
            Console.SetOut(Console.Error);
            using (var input = new StreamReader(Console.OpenStandardInput()))
            using (var output = new StreamWriter(Console.OpenStandardOutput(), new UTF8Encoding(false), 1 << 16))
                for (string line; (line = input.ReadLine()) != null; output.Flush())
                {
                    string value = line.Split(':', '}')[1];
                    Answer answer = line.Contains("\"Reset\"") ? reset(int.Parse(value)) : step(value);
                    output.Write(Json.Line(
                        Json.List("State", answer.State),
                        Json.List("Actions", answer.Actions),
                        Json.Optional("Axes", answer.Axes),
                        Json.List("Reward", answer.Rewards) ?? Json.Field("Reward", answer.Reward),
                        Json.Flag("Done", answer.Done),
                        answer.Truncated ? Json.Flag("Truncated", true) : null,
                        Json.Optional("Player", answer.Player),
                        Json.Optional("Suggested", answer.Suggested),
                        Json.Object("Info", answer.Info)));
                }
        }
    }

    /// <summary>Writes one or more episodes into a file. Name it like episode_00001.jsonl, and dispose of it.</summary>
    public sealed class EpisodeLog : IDisposable
    {
        readonly StreamWriter writer;

        /// <summary>Makes the file's folder if there is none.</summary>
        public EpisodeLog(string path)
        {
            Directory.CreateDirectory(Path.GetDirectoryName(Path.GetFullPath(path)));
            writer = new StreamWriter(path, false, Encoding.UTF8);
        }

        /// <summary>Logs what the player saw and chose, and the reward that followed.</summary>
        public void Add(float[] state, ulong[] actions, ulong selected, float reward, bool done) =>
            writer.Write(Json.Line(
                Json.List("State", state),
                Json.List("Actions", actions),
                Json.Field("SelectedAction", selected),
                Json.Field("Reward", reward),
                Json.Flag("Done", done)));

        /// <summary>Logs a move of a turn-based game: the mover's seat, and what the move paid each seat.</summary>
        public void Add(int player, float[] state, ulong[] actions, ulong selected, float[] rewards, bool done) =>
            writer.Write(Json.Line(
                Json.Field("Player", player),
                Json.List("State", state),
                Json.List("Actions", actions),
                Json.Field("SelectedAction", selected),
                Json.List("Reward", rewards),
                Json.Flag("Done", done)));

        /// <summary>Closes an episode that is cut off, with what its last step led to, and the seat to move if any.</summary>
        public void Truncate(float[] state, ulong[] actions, int? player = null) =>
            writer.Write(Json.Line(
                Json.Optional("Player", player),
                Json.List("State", state),
                Json.List("Actions", actions),
                Json.Flag("Truncated", true)));

        public void Dispose() => writer.Dispose();
    }

    static class Json
    {
        public static string Line(params string[] fields) => "{" + string.Join(",", fields.OfType<string>()) + "}\n";

        public static string Flag(string name, bool value) => $"\"{name}\":{(value ? "true" : "false")}";

        public static string Field<T>(string name, T value) where T : IFormattable => $"\"{name}\":{Number(value)}";

        public static string Optional<T>(string name, T? value) where T : struct, IFormattable =>
            value.HasValue ? Field(name, value.Value) : null;

        public static string List<T>(string name, IEnumerable<T> values) where T : IFormattable =>
            values == null ? null : $"\"{name}\":[{string.Join(",", values.Select(Number))}]";

        public static string Object(string name, IDictionary<string, double> values) =>
            values == null ? null : $"\"{name}\":{{" + string.Join(",", values.Select(pair => Field(pair.Key, pair.Value))) + "}";

        // The invariant culture writes 0.5 and never 0,5. Without "R", older runtimes round a float.
        static string Number<T>(T value) where T : IFormattable =>
            value.ToString(value is float || value is double ? "R" : null, CultureInfo.InvariantCulture);
    }
}
